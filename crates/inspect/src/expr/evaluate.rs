//! Numbers are evaluated for many lanes at once, which is what makes a condition cheap; other values for one lane.

use super::build::MAX_VALUE;
use super::number::{combine, convert, decode, encode, from_bytes};
use super::{Column, Evaluator, Expr, Kind};
use crate::types::{Class, Scalar};
use crate::{Error, Result};

fn scalar_of(value: &Expr) -> Result<Scalar> {
    value.ty.scalar().ok_or_else(|| "Argument to arithmetic operation not a number or boolean.".into())
}

fn decoded(mut column: Column, scalar: Scalar) -> Column {
    match (scalar.class, scalar.size) {
        (_, 8) => {}
        (Class::Signed, 4) => {
            for it in column.iter_mut() {
                *it = *it as i32 as u64;
            }
        }
        _ => {
            for it in column.iter_mut() {
                *it = decode(scalar, *it);
            }
        }
    }
    column
}

fn nth(column: &Column, index: usize) -> u64 {
    column[index.min(column.len() - 1)]
}

impl Evaluator<'_> {
    /// `lanes` is not empty, and `value` is a number or a pointer.
    pub fn column(&mut self, value: &Expr, lanes: &[usize]) -> Result<Column> {
        let scalar = scalar_of(value)?;
        Ok(match &value.kind {
            Kind::Bytes(bytes) => vec![decode(scalar, from_bytes(bytes))],
            Kind::Register(register) | Kind::Copied { register, .. } => {
                decoded(self.target.register(*register, lanes).ok_or(Error::OptimizedOut)?, scalar)
            }
            Kind::Builtin(builtin) => self.target.builtin(*builtin, lanes).ok_or("No thread is in focus.")?,
            Kind::Symbol(symbol) => vec![self.target.address(*symbol).ok_or(Error::OptimizedOut)?],
            Kind::Memory(address) => {
                let addresses = self.column(address, lanes)?;
                if let Some(column) = self.read_together(&addresses, lanes[0], scalar.size.into()) {
                    return Ok(decoded(column, scalar));
                }
                let read = |(index, &lane): (usize, &usize)| {
                    let (address, mut bytes) = (nth(&addresses, index), [0; 8]);
                    self.target.read(lane, address, &mut bytes[..scalar.size.into()]).ok_or(Error::Memory(address))?;
                    Ok(u64::from_le_bytes(bytes))
                };
                decoded(lanes.iter().enumerate().map(read).collect::<Result<_>>()?, scalar)
            }
            Kind::Bits { storage, low, width } => {
                let field = |bits: u64| match (bits << (64 - low - width), scalar.class) {
                    (bits, Class::Signed) => (bits as i64 >> (64 - width)) as u64,
                    (bits, _) => bits >> (64 - width),
                };
                self.column(storage, lanes)?.into_iter().map(field).collect()
            }
            Kind::Convert(operand) => convert(self.column(operand, lanes)?, scalar_of(operand)?, scalar),
            Kind::Binary(operator, operands) => {
                let [left, right] = &**operands;
                combine(*operator, self.column(left, lanes)?, self.column(right, lanes)?, scalar_of(left)?, scalar)?
            }
            Kind::Function(function, operand) => {
                self.column(operand, lanes)?.into_iter().map(|bits| function(f64::from_bits(bits)).to_bits()).collect()
            }
            Kind::Choose(parts) => self.choose(parts, lanes)?,
            Kind::OptimizedOut => return Err(Error::OptimizedOut),
            Kind::Pieces(_) | Kind::Part { .. } | Kind::Assign(_) | Kind::Remember(..) => {
                let bits = lanes.iter().map(|&lane| Ok(from_bytes(&self.bytes(value, lane)?)));
                decoded(bits.collect::<Result<_>>()?, scalar)
            }
        })
    }

    /// Lanes mostly read side by side, and then one read serves them all.
    fn read_together(&mut self, addresses: &Column, lane: usize, size: usize) -> Option<Column> {
        const WIDEST: u64 = 8 << 10;
        let (lowest, highest) = (*addresses.iter().min()?, *addresses.iter().max()?);
        if highest - lowest > WIDEST || self.target.is_private(lowest) {
            return None;
        }
        let span = (highest - lowest) as usize;
        // Each lane takes a whole word, whose surplus is dropped when it is decoded.
        let mut bytes = vec![0; span + 8];
        self.target.read(lane, lowest, &mut bytes[..span + size])?;
        let word =
            |address: &u64| bytes[(address - lowest) as usize..].first_chunk().map_or(0, |it| u64::from_le_bytes(*it));
        Some(addresses.iter().map(word).collect())
    }

    fn choose(&mut self, [condition, chosen, otherwise]: &[Expr; 3], lanes: &[usize]) -> Result<Column> {
        let mut column = self.column(condition, lanes)?;
        if column.iter().all(|&holds| holds == column[0]) {
            return self.column(if column[0] != 0 { chosen } else { otherwise }, lanes);
        }
        let side = |wanted: bool| {
            lanes.iter().zip(&column).filter(|it| (*it.1 != 0) == wanted).map(|it| *it.0).collect::<Vec<_>>()
        };
        let (values, mut taken) = ([self.column(otherwise, &side(false))?, self.column(chosen, &side(true))?], [0, 0]);
        for value in &mut column {
            let side = usize::from(*value != 0);
            *value = nth(&values[side], taken[side]);
            taken[side] += 1;
        }
        Ok(column)
    }

    pub fn number(&mut self, value: &Expr, lane: usize) -> Result<u64> {
        Ok(self.column(value, &[lane])?[0])
    }

    /// The value as it lies in memory.
    pub fn bytes(&mut self, value: &Expr, lane: usize) -> Result<Vec<u8>> {
        let size = value.ty.size();
        if size > MAX_VALUE {
            return Err(format!("value requires {size} bytes, which is more than {MAX_VALUE}").into());
        }
        let mut bytes = match &value.kind {
            Kind::Bytes(bytes) => bytes.to_vec(),
            Kind::Register(register) | Kind::Copied { register, .. } => {
                self.target.register(*register, &[lane]).ok_or(Error::OptimizedOut)?[0].to_le_bytes().into()
            }
            Kind::Memory(address) => {
                let (address, mut bytes) = (self.number(address, lane)?, vec![0; size as usize]);
                self.target.read(lane, address, &mut bytes).ok_or(Error::Memory(address))?;
                bytes
            }
            Kind::Pieces(pieces) => pieces.iter().map(|it| self.bytes(it, lane)).collect::<Result<Vec<_>>>()?.concat(),
            Kind::Part { whole, offset } => {
                let (whole, offset) = (self.bytes(whole, lane)?, self.number(offset, lane)? as usize);
                whole.get(offset..).and_then(|rest| rest.get(..size as usize)).ok_or("no such vector element")?.into()
            }
            Kind::Assign(sides) => {
                let bytes = self.bytes(&sides[1], lane)?;
                self.store(&sides[0], lane, &bytes)?;
                bytes
            }
            Kind::Remember(name, assigned) => {
                let frozen = self.frozen(assigned, lane)?;
                self.history.set(name, frozen.clone());
                self.bytes(&frozen, lane)?
            }
            Kind::OptimizedOut => return Err(Error::OptimizedOut),
            _ => encode(scalar_of(value)?, self.number(value, lane)?).to_le_bytes().into(),
        };
        bytes.resize(size as usize, 0);
        Ok(bytes)
    }

    fn store(&mut self, place: &Expr, lane: usize, bytes: &[u8]) -> Result<()> {
        match &place.kind {
            Kind::Register(register) | Kind::Copied { register, .. } => {
                let bits = place
                    .ty
                    .scalar()
                    .filter(|it| !it.is_float())
                    .map_or(from_bytes(bytes), |it| decode(it, from_bytes(bytes)));
                self.target.set_register(*register, lane, bits).ok_or(Error::OptimizedOut)
            }
            Kind::Memory(address) => {
                let address = self.number(address, lane)?;
                self.target.write(lane, address, bytes).ok_or(Error::Memory(address))
            }
            Kind::Bits { storage, low, width } => {
                let (old, mask) = (from_bytes(&self.bytes(storage, lane)?), u64::MAX >> (64 - width) << low);
                let new = (old & !mask | from_bytes(bytes) << low & mask).to_le_bytes();
                self.store(storage, lane, &new[..bytes.len().min(8)])
            }
            Kind::Part { whole, offset } => {
                let (mut changed, offset) = (self.bytes(whole, lane)?, self.number(offset, lane)? as usize);
                let part = changed.get_mut(offset..).and_then(|rest| rest.get_mut(..bytes.len()));
                part.ok_or("no such vector element")?.copy_from_slice(bytes);
                self.store(whole, lane, &changed)
            }
            Kind::OptimizedOut => Err(Error::OptimizedOut),
            _ => Err("Left operand of assignment is not an lvalue.".into()),
        }
    }

    /// Where the value is in memory, if it is.
    pub fn address(&mut self, value: &Expr, lane: usize) -> Result<Option<u64>> {
        if let Kind::Memory(address) = &value.kind { self.number(address, lane).map(Some) } else { Ok(None) }
    }

    /// The same value with its operators carried out, so that looking at it again has no effect.
    pub fn settled(&mut self, value: &Expr, lane: usize) -> Result<Expr> {
        Ok(match self.address(value, lane)? {
            Some(address) => Expr::at_address(value.ty.clone(), address),
            None if matches!(value.kind, Kind::Register(_) | Kind::Pieces(_) | Kind::OptimizedOut) => value.clone(),
            None => Expr::from_bytes(value.ty.clone(), &self.bytes(value, lane)?),
        })
    }

    /// A copy for the history. An array that is too large, or cannot be read whole, stays where it is.
    pub fn frozen(&mut self, value: &Expr, lane: usize) -> Result<Expr> {
        let value = self.settled(&value.clone().referent(), lane)?;
        Ok(match self.bytes(&value, lane) {
            Ok(bytes) => Expr::from_bytes(value.ty, &bytes),
            Err(_) if matches!(value.kind, Kind::Memory(_)) => value,
            Err(_) => Expr::new(value.ty, Kind::OptimizedOut),
        })
    }
}
