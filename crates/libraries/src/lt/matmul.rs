//! D = scale · epilogue(alpha A B + beta C), with its bias, its auxiliary matrix and its gradients.

use super::descriptors::{Descriptor, IMPLIED, Sort};
use crate::blas::{INVALID_VALUE, NOT_SUPPORTED};
use crate::matrix::{Matrix, Number, ONE, ZERO, times};
use crate::numbers::{Real, Type, has_product, precision_of};
use crate::work::{Job, Peek};
use crate::{Reader, Result, View, Work, require, unsupported};

/// The attributes of an operation.
mod attribute {
    pub const COMPUTE_TYPE: usize = 0;
    pub const SCALE_TYPE: usize = 1;
    pub const POINTER_MODE: usize = 2;
    /// That of B and that of C follow.
    pub const TRANSPOSITION: usize = 3;
    pub const FILL_MODE: usize = 6;
    pub const EPILOGUE: usize = 7;
    pub const BIAS: usize = 8;
    pub const BIAS_STRIDE: usize = 10;
    pub const AUX: usize = 11;
    pub const AUX_LEADING: usize = 12;
    pub const AUX_STRIDE: usize = 13;
    pub const ALPHA_STRIDE: usize = 14;
    /// Those of B, C and D follow.
    pub const SCALE: usize = 17;
    pub const MAXIMUM: usize = 21;
    pub const AUX_TYPE: usize = 22;
    pub const AUX_SCALE: usize = 23;
    pub const AUX_MAXIMUM: usize = 24;
    pub const BIAS_TYPE: usize = 26;
    pub const SCALE_MODE: usize = 31;
}

/// The bits of an epilogue.
const RELU: u64 = 2;
const BIAS: u64 = 4;
const RELU_GRADIENT: u64 = 8;
const BIAS_GRADIENT: u64 = 16;
const GELU: u64 = 32;
const GELU_GRADIENT: u64 = 64;
const AUX: u64 = 128;
const GRADIENT_FROM_A: u64 = 256;
const GRADIENT_FROM_B: u64 = 512;
/// Without the lowest bit, which stands for none and may be set besides.
const EPILOGUES: [u64; 16] = [0, 2, 130, 4, 6, 134, 136, 152, 32, 160, 36, 164, 192, 208, 256, 512];
/// The mode of a scale that has a number for each row of A or column of B.
const SCALE_VECTOR: u64 = 3;

/// Gives the descriptor at an address, or blames its parameter.
pub type Descriptors<'a> = &'a dyn Fn(Sort, u64, &'static str) -> Result<Descriptor>;

pub struct Product {
    operation: Descriptor,
    /// A, B, C and D at address 0, each with the elements between the entries of its batch.
    matrices: [(View, u64); 4],
    batch: u64,
    scale: Type,
}

fn type_numbered(number: u64, parameter: &'static str) -> Result<Type> {
    Type::numbered(number as u32).ok_or_else(|| {
        crate::refusal(
            NOT_SUPPORTED,
            parameter,
            format_args!("its type is {}, which is no `cudaDataType` that cuBLASLt takes", number as u32),
        )
    })
}

/// With the stride and the count of its batch.
fn matrix(layout: &Descriptor, [name, parameter]: [&'static str; 2], operation: u64) -> Result<(View, u64, u64)> {
    let [ty, order, rows, columns, leading, count, stride] = [0, 1, 2, 3, 4, 5, 6].map(|it| layout.get(it));
    if order > 1 || layout.get(7) != 0 || layout.get(8) != 0 {
        return unsupported("a tiled order, planar complex numbers or a table of pointers");
    }
    let (steps, length) = if order == 0 { ([1, leading as i64], rows) } else { ([leading as i64, 1], columns) };
    let why = format_args!("its leading dimension is {}, but must be at least {length}", leading as i64);
    require(leading as i64 >= 0 && leading >= length, INVALID_VALUE, parameter, why)?;
    require(
        operation < 3,
        INVALID_VALUE,
        parameter,
        format_args!("its operation is {operation}, but must be 0, 1 or 2"),
    )?;
    require(
        count as i32 >= 0,
        INVALID_VALUE,
        parameter,
        format_args!("its batch count is {}, but must not be negative", count as i32),
    )?;
    let view = View::strided(name, 0, type_numbered(ty, parameter)?, [rows as usize, columns as usize], steps);
    let transposition = if operation == 0 { None } else { Some(operation == 2) };
    Ok((View { transposition, stride: Some(("ld", leading as i64)), ..view }, stride, count))
}

fn shape(view: &View) -> [usize; 2] {
    if view.transposition.is_some() { [view.columns, view.rows] } else { [view.rows, view.columns] }
}

impl Product {
    pub fn read(descriptor: Descriptors, operation: u64, mut layouts: [u64; 4]) -> Result<Product> {
        let operation = descriptor(Sort::Operation, operation, "computeDesc")?;
        layouts[2] = if layouts[2] == 0 { layouts[3] } else { layouts[2] };
        let names = [["A", "Adesc"], ["B", "Bdesc"], ["C", "Cdesc"], ["D", "Ddesc"]];
        let read = |place: usize| {
            let transposition = if place < 3 { operation.get(attribute::TRANSPOSITION + place) } else { 0 };
            matrix(&descriptor(Sort::Layout, layouts[place], names[place][1])?, names[place], transposition)
        };
        let all = [read(0)?, read(1)?, read(2)?, read(3)?];
        let ([[m, k], [depth, n], of_c, of_d], batch) = (all.each_ref().map(|it| shape(&it.0)), all[3].2);
        require(
            k == depth,
            INVALID_VALUE,
            "Bdesc",
            format_args!("op(A) is {m} by {k}, so op(B) needs {k} rows, but has {depth}"),
        )?;
        require(
            of_c == [m, n] && of_d == [m, n] && all.iter().all(|it| it.2 == batch),
            INVALID_VALUE,
            "Ddesc",
            format_args!(
                "C is {of_c:?} and D is {of_d:?}, but both must be [{m}, {n}], and all four need a batch count of {batch}"
            ),
        )?;

        let [a, b, c, d] = all.each_ref().map(|it| it.0.ty);
        let precision = precision_of(operation.get(attribute::COMPUTE_TYPE) as u32);
        let precision = precision.ok_or_else(|| {
            crate::refusal(INVALID_VALUE, "computeDesc", "its compute type is no `cublasComputeType_t`")
        })?;
        let scale = type_numbered(operation.get(attribute::SCALE_TYPE), "computeDesc")?;
        require(
            scale.part == precision || (precision, scale.part) == (Real::I32, Real::F32),
            INVALID_VALUE,
            "computeDesc",
            format_args!("its scale type is {:?}, but it computes in {precision:?}", scale.part),
        )?;
        let is_listed = if a.part.is_fp8() {
            // One factor's elements lie along its rows, and the other's along its columns.
            let along_depth = |view: &View| {
                matches!(view.layout, crate::view::Layout::Strided { row: 1, .. }) == view.transposition.is_some()
            };
            let is_paired = b.part.is_fp8() && along_depth(&all[0].0) && !along_depth(&all[1].0);
            is_paired && precision == Real::F32 && !c.part.is_fp8() && (d == c || d.part.is_fp8())
        } else {
            a == b
                && c == d
                && (has_product(precision, a, d) || precision == Real::I32 && [a, d] == [Real::I8.real(); 2])
        };
        require(
            is_listed,
            NOT_SUPPORTED,
            "Ddesc",
            format_args!(
                "cuBLASLt has no product in {precision:?} of these layouts with the types {:?}",
                [a, b, c, d].map(|it| it.part)
            ),
        )?;
        let modes = [0, 1, 2, 3].map(|place| operation.get(attribute::SCALE_MODE + place));
        let extras = [attribute::AUX_SCALE, attribute::AUX_MAXIMUM].map(|it| operation.get(it));
        if modes[..2].iter().any(|mode| ![0, SCALE_VECTOR].contains(mode)) || modes[2..] != [0; 2] || extras != [0; 2] {
            return unsupported("scales for blocks, or for the auxiliary matrix");
        }
        if operation.get(attribute::FILL_MODE) != 2 {
            return unsupported("a triangular result");
        }
        Ok(Product { operation, matrices: all.map(|(view, stride, _)| (view, stride)), batch, scale })
    }

    fn has(&self, bits: u64) -> bool {
        self.operation.get(attribute::EPILOGUE) & bits != 0
    }

    /// `pointers` are those of alpha, beta, A, B, C and D.
    pub fn work(self, program: &dyn Reader, pointers: [u64; 6]) -> Result<Work> {
        let get = |attribute| self.operation.get(attribute);
        let has_bias = self.has(BIAS | BIAS_GRADIENT | GRADIENT_FROM_A | GRADIENT_FROM_B);
        let fits = has_bias == (get(attribute::BIAS) != 0) && (!self.has(AUX) || get(attribute::AUX) != 0);
        let is_known = EPILOGUES.contains(&(get(attribute::EPILOGUE) & !1)) && get(attribute::POINTER_MODE) < 5;
        require(
            fits && is_known,
            INVALID_VALUE,
            "computeDesc",
            "its epilogue or pointer mode is unknown, or its bias and auxiliary pointers do not match its epilogue",
        )?;
        require(
            ![2, 3].contains(&get(attribute::POINTER_MODE)),
            NOT_SUPPORTED,
            "computeDesc",
            "its pointer mode makes `alpha` a vector, with a `beta` that this product cannot take",
        )?;
        Work::new(program, INVALID_VALUE, self.batch, move |peek, entry| self.job(peek, pointers, entry).map(Some))
    }

    /// The type that an attribute gives, or else that of the result, or of C if the result's is too narrow.
    fn type_in(&self, attribute: usize) -> Result<Type> {
        match (self.operation.get(attribute), self.matrices.each_ref().map(|it| it.0.ty.part)) {
            (IMPLIED, [_, _, _, Real::I8]) => Ok(self.scale),
            (IMPLIED, [a, _, Real::F32, _]) if a.is_fp8() && attribute == attribute::BIAS_TYPE => Ok(Real::Bf16.real()),
            (IMPLIED, _) => Ok(self.matrices[2].0.ty),
            (number, _) => type_numbered(number, "computeDesc"),
        }
    }

    /// Alpha and beta, with one number for each row or for all.
    fn factors(&self, peek: Peek, [alpha, beta]: [u64; 2], entry: u64, rows: usize) -> Result<[Vec<Number>; 2]> {
        let mode = self.operation.get(attribute::POINTER_MODE);
        let read = |name, address, is_on_host, count| {
            let numbers = peek(View { is_on_host, ..View::vector(name, address, self.scale, count) })?;
            Result::Ok(numbers.map_or(vec![f64::NAN.into()], |it| it.numbers().collect()))
        };
        let offset =
            if mode == 4 { entry * self.operation.get(attribute::ALPHA_STRIDE) * self.scale.size() as u64 } else { 0 };
        let alpha = read("alpha", alpha.wrapping_add(offset), mode == 0, if mode < 2 { 1 } else { rows })?;
        let beta = read("beta", beta, mode != 1, 1)?;
        Ok([alpha, beta])
    }

    fn job(&self, peek: Peek, pointers: [u64; 6], entry: u64) -> Result<Job> {
        let get = |attribute| self.operation.get(attribute);
        let at = |first: u64, stride: u64, ty: Type| first.wrapping_add(entry.wrapping_mul(stride) * ty.size() as u64);
        let [a, b, c, d] = std::array::from_fn(|place| {
            let (view, stride) = &self.matrices[place];
            View { address: at(pointers[2 + place], *stride, view.ty), ..view.clone() }
        });
        let [m, n] = shape(&d);
        let [alpha, beta] = self.factors(peek, [pointers[0], pointers[1]], entry, m)?;
        let scale = |place: usize, name| {
            let count = if get(attribute::SCALE_MODE + place) == SCALE_VECTOR { [m, n][place] } else { 1 };
            let view = View::vector(name, get(attribute::SCALE + place), Real::F32.real(), count);
            let numbers = if view.address == 0 { None } else { peek(view)? };
            Result::Ok(numbers.map_or(vec![ONE], |it| it.numbers().collect()))
        };
        let scales = [scale(0, "A's scale")?, scale(1, "B's scale")?, scale(2, "C's scale")?, scale(3, "D's scale")?];

        let bias_type = self.type_in(attribute::BIAS_TYPE)?;
        let bias_address = at(get(attribute::BIAS), get(attribute::BIAS_STRIDE), bias_type);
        let bias = View::vector("bias", bias_address, bias_type, if self.has(GRADIENT_FROM_B) { n } else { m });
        // ReLU's mask has a bit for each element, and its strides count bits.
        let (aux_type, bits) =
            if self.has(RELU | RELU_GRADIENT) { (Real::U8.real(), 8) } else { (self.type_in(attribute::AUX_TYPE)?, 1) };
        let aux_address = at(get(attribute::AUX), get(attribute::AUX_STRIDE) / bits, aux_type);
        let steps = [1, (get(attribute::AUX_LEADING) / bits) as i64];
        let aux = View::strided("auxiliary matrix", aux_address, aux_type, [m.div_ceil(bits as usize), n], steps);
        let maximum = View::vector("D's maximum", get(attribute::MAXIMUM), Real::F32.real(), 1);

        let reads_aux = self.has(RELU_GRADIENT | GELU_GRADIENT);
        let reads_factors = alpha.iter().any(|it| *it != ZERO) || self.has(GRADIENT_FROM_A | GRADIENT_FROM_B);
        let is_read = [reads_factors, reads_factors, beta.iter().any(|it| *it != ZERO), self.has(BIAS), reads_aux];
        let has_gradient = self.has(BIAS_GRADIENT | GRADIENT_FROM_A | GRADIENT_FROM_B);
        let is_written = [true, has_gradient, self.has(AUX) && !reads_aux, maximum.address != 0];
        // What is not touched stays in its place as an empty view.
        let only =
            |(view, is_touched): (View, bool)| if is_touched { view } else { View { rows: 0, columns: 0, ..view } };
        let (scales_result, is_complex) = (d.ty.part.is_fp8(), d.ty.is_complex);
        let inputs: Vec<_> = [a, b, c, bias.clone(), aux.clone()].into_iter().zip(is_read).map(only).collect();
        let outputs: Vec<_> = [d, bias, aux, maximum].into_iter().zip(is_written).map(only).collect();
        let epilogue = get(attribute::EPILOGUE);
        Ok(Job::new(inputs, outputs, move |mut it| {
            if !reads_factors {
                (it[0], it[1]) = (Matrix::zeros(m, 0, is_complex), Matrix::zeros(0, n, is_complex));
            }
            compute(&it, [alpha, beta], scales, epilogue, scales_result)
        })
        .of_product())
    }
}

/// GELU in the form with `tanh`, and its slope.
fn gelu(x: f64) -> [f64; 2] {
    const CUBE: f64 = 0.044715;
    let factor = std::f64::consts::FRAC_2_PI.sqrt();
    let tanh = (factor * (x + CUBE * x.powi(3))).tanh();
    [x * (1.0 + tanh) / 2.0, (1.0 + tanh + x * (1.0 - tanh * tanh) * factor * (1.0 + 3.0 * CUBE * x * x)) / 2.0]
}

/// From A, B, C, the bias and the auxiliary matrix to D, the bias's gradient, the auxiliary matrix and D's maximum.
fn compute(
    inputs: &[Matrix],
    factors: [Vec<Number>; 2],
    scales: [Vec<Number>; 4],
    epilogue: u64,
    scales_result: bool,
) -> Vec<Matrix> {
    let ([a, b, c, bias, aux], has) =
        (inputs.first_chunk().expect("all five are there"), |bits: u64| epilogue & bits != 0);
    let pick = |numbers: &[Number], place: usize| numbers[if numbers.len() == 1 { 0 } else { place }];
    let before = a.times(b).map(|product, row, column| {
        let mut value = times(product, pick(&factors[0], row) * pick(&scales[0], row) * pick(&scales[1], column));
        if pick(&factors[1], row) != ZERO {
            value += times(c.get(row, column), pick(&factors[1], row) * scales[2][0]);
        }
        if has(BIAS) { value + bias.get(row, 0) } else { value }
    });
    let after = before.map(|value, row, column| match () {
        () if has(RELU) && value.re < 0.0 => ZERO,
        () if has(RELU_GRADIENT) && aux.get(row / 8, column).re as u8 >> (row % 8) & 1 == 0 => ZERO,
        () if has(GELU) => gelu(value.re)[0].into(),
        () if has(GELU_GRADIENT) => value * gelu(aux.get(row, column).re)[1],
        () => value,
    });
    let summed = if has(GRADIENT_FROM_B) {
        &b.clone().transposed(false)
    } else if has(GRADIENT_FROM_A) {
        a
    } else {
        &after
    };
    let gradient = Matrix::from_fn(summed.rows(), 1, false, |row, _| summed.real.row(row).sum().into());
    let aux = if has(RELU) {
        Matrix::from_fn(before.rows().div_ceil(8), before.columns(), false, |byte, column| {
            let is_set = |bit: &usize| 8 * byte + bit < before.rows() && before.get(8 * byte + bit, column).re >= 0.0;
            f64::from((0..8).filter(is_set).map(|bit| 1u8 << bit).sum::<u8>()).into()
        })
    } else {
        before
    };
    let maximum = Matrix::scalar(after.real.fold(0.0, |most: f64, value| most.max(value.abs())));
    vec![if scales_result { after.scaled(scales[3][0]) } else { after }, gradient, aux, maximum]
}
