//! Three real kernels, with their values checked.
//!
//! The inputs are small integers, so every order of summation and every precision gives exactly the same
//! result. The sizes are odd and span many vectors and GPU blocks.

use anyhow::Result;

use crate::objects::{Client, Device, HostArray};

pub type Kernel = fn(&Client, &Device) -> Result<()>;

pub const ALL: [(&str, Kernel); 3] =
    [("elementwise", elementwise), ("reduction", reduction), ("matrix product", product)];

/// Integers from -5 to 5, with no short period.
pub fn numbers(count: usize, seed: u32) -> Vec<f32> {
    let mix = |index: u32| (index.wrapping_add(seed << 20).wrapping_mul(0x9E37_79B1) >> 16) % 11;
    (0..count as u32).map(|index| mix(index) as f32 - 5.0).collect()
}

/// The text of `x * y + x` on vectors, with `attributes` on `x`.
pub fn multiply_add(count: usize, attributes: &str) -> String {
    let vector = format!("tensor<{count}xf32>");
    format!(
        "module @multiply_add {{
           func.func @main(%x: {vector} {attributes}, %y: {vector}) -> {vector} {{
             %product = stablehlo.multiply %x, %y : {vector}
             %sum = stablehlo.add %product, %x : {vector}
             return %sum : {vector}
           }}
         }}"
    )
}

/// What [`multiply_add`] should give.
pub fn multiply_add_values(x: &[f32], y: &[f32]) -> Vec<f32> {
    x.iter().zip(y).map(|(x, y)| x * y + x).collect()
}

fn elementwise(client: &Client, device: &Device) -> Result<()> {
    const COUNT: usize = 100_003;
    let (x, y) = (numbers(COUNT, 1), numbers(COUNT, 2));
    let upload = |values| client.upload(device, HostArray::floats(&[COUNT as i64], values));
    let result = client.compile(device, &multiply_add(COUNT, ""))?.run(&[&upload(&x)?, &upload(&y)?])?;
    result.expect("x * y + x", &multiply_add_values(&x, &y))
}

fn reduction(client: &Client, device: &Device) -> Result<()> {
    const CODE: &str = r#"
        module @row_sums {
          func.func @main(%x: tensor<67x1031xf32>) -> tensor<67xf32> {
            %zero = stablehlo.constant dense<0.0> : tensor<f32>
            %sums = stablehlo.reduce(%x init: %zero) applies stablehlo.add across dimensions = [1]
                : (tensor<67x1031xf32>, tensor<f32>) -> tensor<67xf32>
            return %sums : tensor<67xf32>
          }
        }"#;
    let x = numbers(67 * 1031, 3);
    let result =
        client.compile(device, CODE)?.run(&[&client.upload(device, HostArray::floats(&[67, 1031], &x))?])?;
    result.expect("the sums of rows", &x.chunks(1031).map(|row| row.iter().sum()).collect::<Vec<f32>>())
}

fn product(client: &Client, device: &Device) -> Result<()> {
    const CODE: &str = r#"
        module @product {
          func.func @main(%a: tensor<65x129xf32>, %b: tensor<129x97xf32>) -> tensor<65x97xf32> {
            %c = stablehlo.dot_general %a, %b, contracting_dims = [1] x [0]
                : (tensor<65x129xf32>, tensor<129x97xf32>) -> tensor<65x97xf32>
            return %c : tensor<65x97xf32>
          }
        }"#;
    let (a, b) = (numbers(65 * 129, 4), numbers(129 * 97, 5));
    let arguments = [
        &client.upload(device, HostArray::floats(&[65, 129], &a))?,
        &client.upload(device, HostArray::floats(&[129, 97], &b))?,
    ];
    let entry =
        |index: usize| (0..129).map(|inner| a[index / 97 * 129 + inner] * b[inner * 97 + index % 97]).sum();
    client
        .compile(device, CODE)?
        .run(&arguments)?
        .expect("the product", &(0..65 * 97).map(entry).collect::<Vec<f32>>())
}
