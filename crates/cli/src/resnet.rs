//! The built-in workload.

use tilewright::{ConvParams, Dims, Geometry, Job, MemoryOrder, Padding};

/// The 53 convolutions of ResNet-50 (with the stride on the 3x3, as in torchvision) on one 224x224 image, channels last.
pub fn resnet50() -> Vec<Job> {
    let mut jobs = vec![layer("conv1".into(), [3, 64], 224, 7, 2)];
    let (mut channels, mut size) = (64, 56);
    for (stage, blocks, width) in [(1, 3, 64), (2, 4, 128), (3, 6, 256), (4, 3, 512)] {
        for block in 0..blocks {
            let name = |part: &str| format!("layer{stage}.{block}.{part}");
            let stride = if block == 0 && stage > 1 { 2 } else { 1 };
            jobs.push(layer(name("conv1"), [channels, width], size, 1, 1));
            jobs.push(layer(name("conv2"), [width, width], size, 3, stride));
            jobs.push(layer(name("conv3"), [width, 4 * width], size / stride, 1, 1));
            if block == 0 {
                jobs.push(layer(name("downsample"), [channels, 4 * width], size, 1, stride));
            }
            (channels, size) = (4 * width, size / stride);
        }
    }
    jobs
}

fn layer(name: String, [inputs, outputs]: [usize; 2], size: usize, kernel: usize, stride: usize) -> Job {
    let geometry =
        Geometry { stride: Dims::from_elem(stride, 1), padding: Padding::all(kernel / 2), ..Geometry::default() };
    let layer = ConvParams::from_shapes(&[1, inputs, size, size], &[outputs, inputs, kernel, kernel], &geometry);
    Job { name: Some(name), layout: MemoryOrder::ChannelsLast, ..Job::new(layer.expect("a valid layer")) }
}
