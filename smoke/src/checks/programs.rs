//! Executables and their runs.

use anyhow::{Context, Result, anyhow, ensure};
use ferrule_pjrt_sys as sys;

use super::{Aligned, Bench, COUNT, optional, refused};
use crate::kernels::{multiply_add_values, numbers};
use crate::objects::{HostArray, Loaded};
use crate::plugin::{call, fetch, list};

const DONATED: &str = "{tf.aliasing_output = 0 : i32}";

pub fn description(bench: &Bench) -> Result<()> {
    const CODE: &str = r#"
        module @pair {
          func.func @main(%x: tensor<2x3xf32>) -> (tensor<3x2xf32>, tensor<i32>) {
            %flipped = stablehlo.transpose %x, dims = [1, 0] : (tensor<2x3xf32>) -> tensor<3x2xf32>
            %seven = stablehlo.constant dense<7> : tensor<i32>
            return %flipped, %seven : tensor<3x2xf32>, tensor<i32>
          }
        }"#;
    let (api, device) = (bench.api, &bench.devices[bench.devices.len() - 1]);
    let loaded = bench.client.compile(device, CODE)?;
    let devices = fetch!(
        list,
        addressable_devices,
        num_addressable_devices,
        api,
        PJRT_LoadedExecutable_AddressableDevices { executable: loaded.raw }
    )?;
    ensure!(devices == [device.raw], "the executable does not name the device that it was compiled for");

    let x = bench.client.upload(device, HostArray::floats(&[2, 3], &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]))?;
    let (results, _) = loaded.start(&[&x], &[])?;
    ensure!(
        results.len() == 2 && results[0].shape()? == [3, 2],
        "the results have the wrong number or shape"
    );
    results[0].expect("a transpose", &[1f32, 4.0, 2.0, 5.0, 3.0, 6.0])?;
    results[1].expect("a constant", &[7i32])?;
    ensure!(
        call!(api, PJRT_Buffer_Device { buffer: results[1].raw })?.device == device.raw,
        "a result is on the wrong device"
    );

    let owner = loaded.executable()?;
    let executable = owner.raw;
    let types = optional(fetch!(
        list,
        output_types,
        num_output_types,
        api,
        PJRT_Executable_OutputElementTypes { executable }
    ))?;
    ensure!(
        types == [sys::PJRT_Buffer_Type_F32, sys::PJRT_Buffer_Type_S32],
        "the types of the results are given as {types:?}"
    );
    let shapes = optional(call!(api, PJRT_Executable_OutputDimensions { executable }))?;
    // SAFETY: the executable owns both lists; the second is as long as the sum of the first.
    let (ranks, dimensions) = unsafe {
        let ranks = list(shapes.dim_sizes, shapes.num_outputs);
        let dimensions = list(shapes.dims, ranks.iter().sum());
        (ranks, dimensions)
    };
    ensure!(
        ranks == [2, 0] && dimensions == [3, 2],
        "the results are given the ranks {ranks:?} and dimensions {dimensions:?}"
    );
    Ok(())
}

pub fn in_flight(bench: &Bench) -> Result<()> {
    let program = bench.program("")?;
    let (mut x, mut expected) = bench.vector(1)?;
    // Each step multiplies by 1 or -1, so the values stay exact.
    for step in 0..100 {
        let factors: Vec<f32> =
            numbers(COUNT, step).iter().map(|&number| if number > 0.0 { 0.0 } else { -2.0 }).collect();
        let y = bench.client.upload(bench.device(), HostArray::floats(&[COUNT as i64], &factors))?;
        x = program.start(&[&x, &y], &[])?.0.remove(0);
        expected = multiply_add_values(&expected, &factors);
    }
    drop(program);
    x.expect("the end of a chain of 100 runs", &expected)
}

pub fn donation(bench: &Bench) -> Result<()> {
    let (program, (x, x_values), (y, y_values)) =
        (bench.program(DONATED)?, bench.vector(1)?, bench.vector(2)?);
    let expected = multiply_add_values(&x_values, &y_values);

    program.start(&[&x, &y], &[0])?.0[0].expect("the result with a kept argument", &expected)?;
    ensure!(!x.is_deleted()?, "an argument in non_donatable_input_indices was donated");
    x.expect("a kept argument", &x_values)?;

    program.run(&[&x, &y])?.expect("the result with a donated argument", &expected)?;
    ensure!(x.is_deleted()?, "a donated argument is not deleted");
    y.expect("an argument that is not donated", &y_values)?;
    refused("using a donated buffer", program.start(&[&x, &y], &[]).and_then(|(_, done)| done.wait()))?;

    let memory = Aligned::new(&x_values);
    let (borrowed, released) = bench.client.start_upload(
        bench.device(),
        memory.array(),
        sys::PJRT_HostBufferSemantics_kImmutableZeroCopy,
    )?;
    program.run(&[&borrowed, &y])?.expect("the result with a donated host array", &expected)?;
    drop(borrowed);
    released.wait()?;
    ensure!(memory.0[..] == x_values, "donation overwrote the caller's immutable array");
    Ok(())
}

pub fn serialization(bench: &Bench) -> Result<()> {
    let (api, client) = (bench.api, bench.client.raw);
    let bytes = {
        let original = bench.program("")?;
        let executable = original.executable()?;
        let args = optional(call!(api, PJRT_Executable_Serialize { executable: executable.raw }))?;
        let free =
            args.serialized_executable_deleter.context("the serialized executable has a null deleter")?;
        // SAFETY: the bytes live until the plugin's deleter is called.
        unsafe {
            let bytes = list(args.serialized_bytes.cast::<u8>(), args.serialized_bytes_size);
            free(args.serialized_executable);
            bytes
        }
    };
    let load = |bytes: &[u8]| {
        let (serialized_executable, serialized_executable_size) = (bytes.as_ptr().cast(), bytes.len());
        call!(
            api,
            PJRT_Executable_DeserializeAndLoad { client, serialized_executable, serialized_executable_size }
        )
        .map(|args| Loaded { api, raw: args.loaded_executable })
    };
    bench.try_program(&load(&bytes)?, 1)?;
    refused("half of a serialized executable", load(&bytes[..bytes.len() / 2]))?;
    refused("garbage for a serialized executable", load(b"this is not an executable"))
}

pub fn errors(bench: &Bench) -> Result<()> {
    const ILL_TYPED: &str = r#"
        func.func @main(%x: tensor<2xf32>, %y: tensor<3xf32>) -> tensor<2xf32> {
          %sum = "stablehlo.add"(%x, %y) : (tensor<2xf32>, tensor<3xf32>) -> tensor<2xf32>
          return %sum : tensor<2xf32>
        }"#;
    let (client, device) = (&bench.client, bench.device());
    refused("a program that does not parse", client.compile(device, "func.func @main( {"))?;
    refused("a program that adds vectors of two lengths", client.compile(device, ILL_TYPED))?;

    let (program, (x, _)) = (bench.program("")?, bench.vector(1)?);
    let short = client.upload(device, HostArray::floats(&[3], &[1.0, 2.0, 3.0]))?;
    let run = |arguments| program.start(arguments, &[]).and_then(|(_, done)| done.wait());
    let (too_few, too_small) = ([&x], [&x, &short]);
    refused("a run with too few arguments", run(&too_few))?;
    refused("a run with an argument that is too small", run(&too_small))?;
    refused("a read into a destination that is too small", x.download::<f32>(COUNT - 1))?;
    bench.try_program(&program, 1).context("after the errors")
}

pub fn threads(bench: &Bench) -> Result<()> {
    let shared = bench.program("")?;
    let (common, common_values) = bench.vector(0)?;
    let work = |thread: u32| {
        for round in 0..3 {
            let own = bench.program(DONATED)?;
            for seed in (0..10).map(|step| thread * 100 + round * 10 + step) {
                bench.try_program(&own, seed)?;
                let (x, values) = bench.vector(seed)?;
                shared
                    .run(&[&x, &common])?
                    .expect("a shared executable", &multiply_add_values(&values, &common_values))?;
            }
        }
        Ok(())
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..8).map(|thread| scope.spawn(move || work(thread))).collect();
        threads.into_iter().try_for_each(|thread| thread.join().map_err(|_| anyhow!("a thread panicked"))?)
    })
}
