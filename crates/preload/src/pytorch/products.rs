//! The arithmetic of PyTorch's products, for their forecast time.

use hardware::transfers::Product;
use rules::elements::Operand;

/// Nothing for an operation whose bytes decide its time.
pub fn product_of(operation: &str, operands: &[Operand]) -> Option<Product> {
    let named = |names: &[&str]| operands.iter().find(|it| names.contains(&it.name));
    let count = |it: &Operand| it.shape.iter().map(|&side| side as f64).product::<f64>();
    let from_end = |it: &Operand, place: usize| it.shape.iter().nth_back(place).map(|&side| side as f64);
    let (factor, multiply_adds) = match operation.trim_start_matches("aten::").trim_matches('_') {
        "mm" | "bmm" | "int_mm" | "scaled_mm" => {
            let left = named(&["self"])?;
            (left, count(left) * from_end(named(&["mat2"])?, 0)?)
        }
        "addmm" | "addmm_activation" | "baddbmm" | "addbmm" => {
            let left = named(&["mat1", "batch1"])?;
            (left, count(left) * from_end(named(&["mat2", "batch2"])?, 0)?)
        }
        name @ ("convolution" | "convolution_backward") => {
            let (weight, input) = (named(&["weight"])?, named(&["input"])?);
            let output = named(&["grad_output", "result", "out"])?;
            // Each weight meets each position once. A transposed convolution has those in its input, the smaller image.
            let positions = |it: &Operand| Some(count(it) / *it.shape.get(1)? as f64);
            let gradients = operands.iter().filter(|it| it.writes && it.shape.len() > 1).count();
            let passes = if name == "convolution" { 1 } else { gradients };
            (weight, count(weight) * positions(input)?.min(positions(output)?) * passes as f64)
        }
        name if name.starts_with("scaled_dot_product") => {
            let query = named(&["query"])?;
            // The backward pass has the scores again, and two products for each of the forward pass's two.
            let products = if name.ends_with("backward") { 5.0 } else { 2.0 };
            (query, products * count(query) * from_end(named(&["key"])?, 1)?)
        }
        _ => return None,
    };
    let (type_name, size) = factor.element;
    let parts = if type_name.contains("complex") { 2 } else { 1 };
    let multiply_adds = multiply_adds * f64::from(parts * parts);
    multiply_adds.is_finite().then_some(Product { multiply_adds, number_bytes: size / parts })
}
