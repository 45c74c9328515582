//! Texture and surface instructions. Each loads the descriptor behind its handle, and then the texels.

use super::builder::Builder;
use super::operands::{elements, operand, width};
use super::{Decoded, Unsupported, unsupported};
use crate::code::{Kind, Nature, Order, Reg, Scope, Transfer, Width};
use crate::simd::{Flag, unary};
use crate::texture::{Geometry, Lookup, MOST_TAPS, Texture};
use findings::MemorySpace;
use ptx::{Base, Instruction, Modifier, Opcode, Operand, Type};

const WORDS: usize = Texture::WORDS;
/// A tap's weight has 16 bits, of which this one tells that it lies on the border.
const ON_BORDER: u64 = 1 << 15;
const TEXEL_SIZES: [u32; 5] = [4, 1, 16, 2, 8];

fn global(element: u32, count: u32) -> Transfer {
    let space = Some(MemorySpace::Global);
    Transfer { space, offset: 0, element, count, signed: false, order: Order::Weak, scope: Scope::Device }
}

fn geometry(it: &Instruction) -> Decoded<Geometry> {
    let found = it.modifiers().find_map(|modifier| match modifier {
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
    fn descriptor(&mut self, handle: &Operand) -> Decoded<Vec<Reg>> {
        let handle = match *handle {
            Operand::Register(register) | Operand::Address(ptx::Address { base: Base::Register(register), .. }) => {
                self.source(&Operand::Register(register), Type::B64)?
            }
            _ => return Err(Unsupported(Some("a texture or surface reference (as opposed to an object)".into()))),
        };
        let words: Vec<Reg> = (0..WORDS).map(|_| self.temporary(Width::Double)).collect();
        for (offset, &word) in (0..).step_by(8).zip(&words) {
            self.emit_load(Transfer { offset, ..global(8, 1) }, &[word], handle);
        }
        Ok(words)
    }

    /// The descriptor's words, then the coordinates.
    fn image_operands(&mut self, address: &Operand, geometry: Geometry) -> Decoded<Vec<Reg>> {
        let Operand::TextureAddress(parts) = address else { return unsupported() };
        let [handle, coordinates] = &parts[..] else { return unsupported() };
        let mut sources = self.descriptor(handle)?;
        let count = geometry.dimensions + usize::from(geometry.is_layered);
        for coordinate in elements(coordinates).get(..count).map_or_else(unsupported, Ok)? {
            sources.push(self.source(coordinate, Type::B32)?);
        }
        Ok(sources)
    }

    /// `tex` and `tld4`. A texture has one level, so a level of detail changes nothing.
    pub(super) fn fetch(&mut self, it: &Instruction, ty: Type) -> Decoded {
        let details = usize::from(it.has(Modifier::Level)) + 2 * usize::from(it.has(Modifier::Grad));
        let Operand::Vector(results) = operand(it, 0)? else { return unsupported() };
        if it.operands.len() != 2 + details || !matches!(ty, Type::F32 | Type::S32 | Type::U32) {
            return unsupported();
        }
        let geometry = geometry(it)?;
        let lookup = match (it.opcode, it.types().nth(1)) {
            (Opcode::Tld4, _) => Lookup::Gather,
            (_, Some(Type::S32)) => Lookup::Index,
            _ => Lookup::Sample,
        };
        let sources = self.image_operands(operand(it, 1)?, geometry)?;
        let results =
            results.iter().take(4).map(|result| self.result(result, Width::Word)).collect::<Decoded<Vec<_>>>()?;
        // Most fetches just read the words of one texel, which is much quicker.
        let (address, is_plain) = (self.temporary(Width::Double), self.temporary(Width::Predicate));
        let locate = move |operands: &[u64], results: &mut [u64]| {
            let texture = Texture::from_words(operands);
            let is_one_texel = lookup == Lookup::Index || lookup == Lookup::Sample && !texture.sampler.filters_linearly;
            let is_plain = is_one_texel && texture.channel_bytes == 4;
            let address = is_plain.then(|| texture.nearest_texel(geometry, lookup, &operands[WORDS..])).flatten();
            results.copy_from_slice(&[address.unwrap_or(0), address.is_some().into()]);
        };
        self.emit(Kind::General(Box::new(locate)), &[address, is_plain], &sources);
        self.either(is_plain, |builder, is_plain| match is_plain {
            true => builder.load_channels(&results, &sources, address),
            false => builder.sample(it, lookup, &results, &sources),
        })
    }

    /// Something about the texture whose descriptor `sources` begin with.
    fn property(&mut self, width: Width, sources: &[Reg], of: impl Fn(Texture) -> u64 + Send + Sync + 'static) -> Reg {
        let words: [Reg; WORDS] = std::array::from_fn(|index| sources[index]);
        self.derived(width, words, move |words| of(Texture::from_words(&words)))
    }

    fn load_channels(&mut self, results: &[Reg], sources: &[Reg], address: Reg) -> Decoded {
        let zero = self.word(0);
        (0..).zip(results).try_for_each(|(channel, &result)| {
            let exists = self.property(Width::Predicate, sources, move |texture| (channel < texture.channels).into());
            self.copy(result, zero);
            self.when(exists, |builder| {
                builder.emit_load(Transfer { offset: (4 * channel).into(), ..global(4, 1) }, &[result], address);
                Ok(())
            })
        })
    }

    fn sample(&mut self, it: &Instruction, lookup: Lookup, results: &[Reg], sources: &[Reg]) -> Decoded {
        let geometry = geometry(it)?;
        let count = match lookup {
            Lookup::Index => 1,
            Lookup::Sample if geometry.dimensions == 3 && !geometry.is_cube => MOST_TAPS,
            _ => 4,
        };
        let located: Vec<Reg> = (0..2 + count).map(|_| self.temporary(Width::Double)).collect();
        let locate = move |operands: &[u64], results: &mut [u64]| {
            let taps = Texture::from_words(operands).taps(geometry, lookup, &operands[WORDS..]);
            results.fill(0);
            for (index, tap) in taps.iter().enumerate().take(count).filter(|(_, tap)| tap.weight != 0) {
                results[index / 4] |= (tap.weight as u64 | tap.address.map_or(ON_BORDER, |_| 0)) << (index % 4 * 16);
                results[2 + index] = tap.address.unwrap_or(0);
            }
        };
        self.emit(Kind::General(Box::new(locate)), &located, sources);
        let has_size = TEXEL_SIZES.map(|size| {
            self.property(Width::Predicate, sources, move |texture| (texture.texel_bytes() == size).into())
        });
        let texels = located[2..].iter().map(|&address| self.texel(address, &has_size)).collect::<Decoded<Vec<_>>>()?;
        let gathered = it.modifiers().find_map(|modifier| {
            [Modifier::R, Modifier::G, Modifier::B, Modifier::A].iter().position(|&channel| channel == modifier)
        });
        for (index, &result) in results.iter().enumerate() {
            let (channel, taps) = match gathered {
                Some(channel) => (channel, [2..3, 3..4, 1..2, 0..1][index].clone()),
                None => (index, 0..count),
            };
            let halves = texels[taps.clone()].iter().map(|texel| texel[channel / 2]);
            let sources: Vec<Reg> = sources[..WORDS].iter().chain(&located[..2]).copied().chain(halves).collect();
            let blend = move |operands: &[u64], results: &mut [u64]| {
                results[0] = blended(operands, taps.clone(), channel as u32, lookup).into();
            };
            self.emit(Kind::General(Box::new(blend)), &[result], &sources);
        }
        Ok(())
    }

    /// The eight bytes that hold the first two channels, and those that hold the others. Address 0 reads nothing.
    fn texel(&mut self, address: Reg, has_size: &[Reg]) -> Decoded<[Reg; 2]> {
        let (halves, zero) = ([(); 2].map(|()| self.temporary(Width::Double)), self.constant(0, Width::Double));
        halves.iter().for_each(|&half| self.copy(half, zero));
        let is_read = self.value(Nature::Integer, unary(|a: u64| Flag::new(a != 0)), Width::Predicate, &[address]);
        self.when(is_read, |builder| {
            TEXEL_SIZES.iter().zip(has_size).try_for_each(|(&size, &has_size)| {
                builder.when(has_size, |builder| {
                    if size == 16 {
                        builder.emit_load(global(8, 2), &halves, address);
                        return Ok(());
                    }
                    let loaded = builder.temporary(if size == 8 { Width::Double } else { Width::Word });
                    builder.emit_load(global(size, 1), &[loaded], address);
                    let loaded = builder.resized(loaded, Width::Double)?;
                    halves.iter().for_each(|&half| builder.copy(half, loaded));
                    Ok(())
                })
            })
        })?;
        Ok(halves)
    }

    /// `suld.b` and `sust.b`.
    pub(super) fn surface(&mut self, it: &Instruction, ty: Type) -> Decoded {
        let (stores, geometry) = (it.opcode == Opcode::Sust, geometry(it)?);
        let values = elements(operand(it, stores.into())?);
        let transfer = global(ty.bytes(), values.len() as u32);
        if !it.has(Modifier::B) || geometry.is_cube || !matches!(transfer.size(), 1 | 2 | 4 | 8 | 16) {
            return unsupported();
        }
        let sources = self.image_operands(operand(it, (!stores).into())?, geometry)?;
        let (address, happens) = (self.temporary(Width::Double), self.temporary(Width::Predicate));
        let (traps, skips) = (it.has(Modifier::Trap), it.has(Modifier::Zero));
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
            return self.when(happens, |builder| {
                builder.emit(Kind::Store(transfer), &[], &sources);
                Ok(())
            });
        }
        let zero = self.constant(0, width(ty).stored());
        let loaded: Vec<Reg> = values.iter().map(|_| self.temporary(zero.width)).collect();
        loaded.iter().for_each(|&value| self.copy(value, zero));
        self.when(happens, |builder| {
            builder.emit_load(transfer, &loaded, address);
            Ok(())
        })?;
        values.iter().zip(loaded).try_for_each(|(value, loaded)| self.assign(value, loaded, ty))
    }

    /// `txq` and `suq`.
    pub(super) fn image_size(&mut self, it: &Instruction) -> Decoded {
        let sizes = [Modifier::Width, Modifier::Height, Modifier::Depth];
        let Some(axis) = sizes.iter().position(|&size| it.modifiers().eq([size])) else { return unsupported() };
        let handle = match operand(it, 1)? {
            Operand::TextureAddress(parts) if parts.len() == 1 => &parts[0],
            handle => handle,
        };
        let (result, words) = (self.result(operand(it, 0)?, Width::Word)?, self.descriptor(handle)?);
        let size = self.property(Width::Word, &words, move |texture| texture.size[axis].max(1).into());
        self.copy(result, size);
        Ok(())
    }
}

/// `operands` are the descriptor, two words of weights, and for each of `taps` the half of its texel with `channel`.
fn blended(operands: &[u64], taps: std::ops::Range<usize>, channel: u32, lookup: Lookup) -> u32 {
    let (texture, mut texels) = (Texture::from_words(operands), [(0, 0); MOST_TAPS]);
    if channel >= texture.channels || lookup == Lookup::Index && operands[WORDS] & ON_BORDER != 0 {
        return 0;
    }
    for ((texel, tap), &half) in texels.iter_mut().zip(taps).zip(&operands[WORDS + 2..]) {
        let weight = operands[WORDS + tap / 4] >> (tap % 4 * 16);
        let bits =
            if weight & ON_BORDER == 0 { texture.channel_bits(half, channel) } else { texture.border_bits(channel) };
        *texel = (bits, (weight % ON_BORDER) as i64);
    }
    texture.blend(&texels, lookup == Lookup::Sample && texture.sampler.filters_linearly)
}
