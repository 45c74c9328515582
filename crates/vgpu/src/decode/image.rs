//! Texture and surface instructions. Each loads the descriptor behind its handle, and then the texels.

use super::builder::Builder;
use super::hints::take_level_of_detail;
use super::memory::update;
use super::operands::width;
use super::parts::Parts;
use super::{Decoded, unsupported};
use crate::code::{Kind, Order, Reg, Transfer, Width};
use crate::texture::{Fetch, Geometry, Lookup, Texture};
use ptx::{Base, Modifier, Opcode, Operand, Space, Symbol, Type};

const WORDS: usize = Texture::WORDS;

fn geometry(it: &Parts) -> Decoded<Geometry> {
    let found = it.choice(|modifier| match modifier {
        Modifier::Dim1 => Some((1, false, false)),
        Modifier::Dim2 => Some((2, false, false)),
        Modifier::Dim3 => Some((3, false, false)),
        Modifier::A1d => Some((1, true, false)),
        Modifier::A2d => Some((2, true, false)),
        Modifier::Cube => Some((3, false, true)),
        Modifier::Acube => Some((3, true, true)),
        _ => None,
    });
    found.map_or_else(unsupported, |(dimensions, is_layered, is_cube)| Ok(Geometry { dimensions, is_layered, is_cube }))
}

impl Builder<'_> {
    pub(super) fn is_image_reference(&self, symbol: Symbol) -> bool {
        let variable = self.module.code.variable_of(self.function, symbol);
        variable.is_some_and(|it| it.space == Space::Global && matches!(it.ty, Type::Texref | Type::Surfref))
    }

    /// A reference is a variable that holds the handle of an object.
    pub(super) fn bound_image(&mut self, reference: Symbol) -> Decoded<Reg> {
        let (address, handle) = (self.symbol_address(reference, 0, Width::Double)?, self.temporary(Width::Double));
        self.emit_load(Transfer::global(8, 1), &[handle], address);
        Ok(handle)
    }

    fn descriptor(&mut self, handle: &Operand) -> Decoded<[Reg; WORDS]> {
        let handle = match *handle {
            Operand::Register(register) | Operand::Address(ptx::Address { base: Base::Register(register), .. }) => {
                self.source(&Operand::Register(register), Type::B64)?
            }
            Operand::Symbol { symbol, .. } | Operand::Address(ptx::Address { base: Base::Symbol(symbol), .. })
                if self.is_image_reference(symbol) =>
            {
                self.bound_image(symbol)?
            }
            _ => return unsupported(),
        };
        let words = [(); WORDS].map(|()| self.temporary(Width::Double));
        for (offset, pair) in (0..).step_by(16).zip(words.chunks(2)) {
            self.emit_load(Transfer { offset, ..Transfer::global(8, 2) }, pair, handle);
        }
        Ok(words)
    }

    /// The descriptor's words, then the coordinates.
    fn image_operands(&mut self, address: &Operand, geometry: Geometry) -> Decoded<Vec<Reg>> {
        let Operand::TextureAddress(parts) = address else { return unsupported() };
        let [handle, coordinates] = &parts[..] else { return unsupported() };
        let mut sources = self.descriptor(handle)?.to_vec();
        let count = geometry.dimensions + usize::from(geometry.is_layered);
        for coordinate in coordinates.elements().get(..count).map_or_else(unsupported, Ok)? {
            sources.push(self.source(coordinate, Type::B32)?);
        }
        Ok(sources)
    }

    /// `tex` and `tld4`.
    pub(super) fn fetch(&mut self, it: &Parts) -> Decoded {
        take_level_of_detail(it);
        // The texture decides what its words mean.
        it.ty(|ty| matches!(ty, Type::F32 | Type::S32 | Type::U32))?;
        let (results, geometry) = (it.vector(0)?, geometry(it)?);
        let lookup = match (it.opcode, it.type_at(1, |ty| matches!(ty, Type::F32 | Type::S32))?) {
            (Opcode::Tld4, Type::F32) => Lookup::Gather,
            (Opcode::Tld4, _) => return unsupported(),
            (_, Type::S32) => Lookup::Index,
            _ => Lookup::Sample,
        };
        let sources = self.image_operands(it.operand(1)?, geometry)?;
        let channels = [Modifier::R, Modifier::G, Modifier::B, Modifier::A];
        let channel = match lookup {
            Lookup::Gather => {
                it.choice(|modifier| channels.iter().position(|&channel| channel == modifier)).unwrap_or(0)
            }
            _ => 0,
        };
        let mut results = results.iter().map(|result| self.result(result, Width::Word)).collect::<Decoded<Vec<_>>>()?;
        results.resize_with(4, || self.temporary(Width::Word));
        results.push(self.temporary(Width::Double));
        results.extend(channels.map(|_| self.temporary(Width::Word)));
        self.emit(Kind::Fetch(Fetch { geometry, lookup, channel }), &results, &sources);
        Ok(())
    }

    /// `suld.b`, `sust.b` and `sured.b`.
    pub(super) fn surface(&mut self, it: &Parts, ty: Type) -> Decoded {
        let (stores, geometry) = (it.opcode != Opcode::Suld, geometry(it)?);
        let values = it.vector(stores.into())?;
        let transfer = Transfer::global(ty.bytes(), values.len() as u32);
        if !it.take(Modifier::B) || geometry.is_cube || !matches!(transfer.size(), 1 | 2 | 4 | 8 | 16) {
            return unsupported();
        }
        let sources = self.image_operands(it.operand((!stores).into())?, geometry)?;
        let (address, happens) = (self.temporary(Width::Double), self.temporary(Width::Predicate));
        let outside = it.one_of(&[Modifier::Trap, Modifier::Zero, Modifier::Clamp]);
        let (traps, skips) = (outside == Some(Modifier::Trap), outside == Some(Modifier::Zero));
        let locate = move |operands: &[u64], results: &mut [u64]| {
            let surface = Texture::from_words(operands);
            let (nearest, is_inside) = surface.surface_address(geometry, &operands[WORDS..], transfer.size());
            // An access that must trap goes just past the array, where it is reported like any overrun.
            results[0] = if traps && !is_inside { surface.end() } else { nearest };
            results[1] = (is_inside || !skips).into();
        };
        self.emit(Kind::General(Box::new(locate)), &[address, happens], &sources);
        if stores {
            let mut sources = vec![address];
            for value in values {
                sources.push(self.source(value, ty)?);
            }
            let mut kind = Kind::Store(transfer);
            if it.opcode == Opcode::Sured {
                if transfer.count != 1 || transfer.element < 4 {
                    return unsupported();
                }
                kind = Kind::Atomic(Transfer { order: Order::Relaxed, ..transfer }, update(it, ty, transfer.space)?);
                sources.push(self.constant(0, width(ty)));
            }
            return self.when(happens, |builder| {
                builder.emit(kind, &[], &sources);
                Ok(())
            });
        }
        let zero = self.constant(0, width(ty).stored());
        let loaded: Vec<Reg> = values.iter().map(|_| self.temporary(zero.width)).collect();
        for &value in loaded.iter() {
            self.copy(value, zero);
        }
        self.when(happens, |builder| {
            builder.emit_load(transfer, &loaded, address);
            Ok(())
        })?;
        values.iter().zip(loaded).try_for_each(|(value, loaded)| self.assign(value, loaded, ty))
    }

    /// `txq` and `suq`.
    pub(super) fn image_size(&mut self, it: &Parts) -> Decoded {
        let sizes = [Modifier::Width, Modifier::Height, Modifier::Depth];
        let Some(axis) = it.choice(|modifier| sizes.iter().position(|&size| size == modifier)) else {
            return unsupported();
        };
        it.require_type(Type::B32)?;
        let handle = match it.operand(1)? {
            Operand::TextureAddress(parts) if parts.len() == 1 => &parts[0],
            handle => handle,
        };
        let (result, words) = (self.result(it.operand(0)?, Width::Word)?, self.descriptor(handle)?);
        self.general(result, words, move |words| Texture::from_words(&words).size[axis].max(1).into());
        Ok(())
    }
}
