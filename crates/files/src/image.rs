//! Photographs as a network's input, and the names of its classes.

use std::io;
use std::path::Path;

use image::imageops::FilterType;
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader};
use tilewright::model::{Dimension, Input};
use tilewright::{Cast, DType, Tensor, View};
use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;

use crate::error::invalid;
use crate::{FileError, Result};

/// The most pixels that a network is given.
const MOST_PIXELS: usize = 1 << 26;

/// The shares of red, green and blue in grey, by ITU-R 601 as in Pillow and OpenCV. `image` has those of ITU-R 709.
const GREY: [f32; 3] = [0.299, 0.587, 0.114];

/// How pixels become a network's input. The default is what most ImageNet classifiers were tested with.
#[derive(Clone, Debug, PartialEq)]
pub struct Preprocessing {
    /// The share of the scaled image's side that is kept, around its centre.
    pub crop: f64,
    /// Taken from red, green and blue, which run from 0 to 1.
    pub mean: [f32; 3],
    /// What each is then divided by.
    pub deviation: [f32; 3],
}

impl Default for Preprocessing {
    fn default() -> Self {
        Self { crop: 0.875, mean: [0.485, 0.456, 0.406], deviation: [0.229, 0.224, 0.225] }
    }
}

/// Whether a file's name is that of a picture, of any format.
pub fn is_image(path: &Path) -> bool {
    ImageFormat::from_path(path).is_ok()
}

/// Reads a JPEG or PNG file, upright, as one sample for an input of 1 or 3 channels, first or last.
///
/// A height or width that neither the model nor `dimensions` gives is the image's own. `uint8` gets the pixels as they are.
pub fn read_image(
    path: &Path,
    input: &Input,
    dimensions: &[(String, usize)],
    settings: &Preprocessing,
) -> Result<Tensor> {
    FileError::blame(path, || {
        let length = |dimension: &Dimension| match dimension {
            Dimension::Fixed(length) => Some(*length),
            Dimension::Named(name) => dimensions.iter().find(|given| given.0 == *name).map(|given| given.1),
        };
        let shape: Vec<_> = input.shape.iter().flatten().map(length).collect();
        let (channels, size, order) = match shape[..] {
            [None | Some(1), Some(channels @ (1 | 3)), height, width] => (channels, (height, width), [0, 3, 1, 2]),
            [None | Some(1), height, width, Some(channels @ (1 | 3))] => (channels, (height, width), [0, 1, 2, 3]),
            _ => return Err(invalid(format!("input {input} is not one image of 1 or 3 channels"))),
        };
        let image = fitted(decode(path)?, size, settings.crop)?.into_rgb32f();
        let (height, width) = (image.height() as usize, image.width() as usize);
        let grey = |pixel: &image::Rgb<f32>| pixel.0.iter().zip(GREY).map(|(value, share)| value * share).sum();
        let pixels = if channels == 1 { image.pixels().map(grey).collect() } else { image.into_raw() };
        let value = |(at, pixel): (usize, f32)| match input.dtype {
            DType::U8 => (pixel * 255.0).round(),
            _ => (pixel - settings.mean[at % channels]) / settings.deviation[at % channels],
        };
        let values: Vec<f32> = pixels.into_iter().enumerate().map(value).collect();
        let (shape, strides) = ([1, height, width, channels], [0, width * channels, channels, 1]);
        tilewright::Layout::new(&order.map(|axis| shape[axis]), &order.map(|axis| strides[axis] as isize))
            .and_then(|layout| tilewright::cast(&View::with_layout(&values, 0, layout)?, input.dtype, &Cast::default()))
            .map_err(invalid)
    })
}

fn decode(path: &Path) -> io::Result<DynamicImage> {
    let reader = ImageReader::open(path)?.with_guessed_format()?;
    let (format, mut decoder) = (reader.format(), reader.into_decoder().map_err(invalid)?);
    image::Limits::default()
        .reserve(decoder.total_bytes())
        .map_err(|_| invalid("its pixels are past the limit of 512 MiB"))?;
    if format == Some(ImageFormat::Jpeg) && ends_early(&std::fs::read(path)?, &decoder) {
        return Err(invalid("the file ends before the picture does"));
    }
    let orientation = decoder.orientation().map_err(invalid)?;
    let mut image = DynamicImage::from_decoder(decoder).map_err(invalid)?;
    image.apply_orientation(orientation);
    Ok(image)
}

/// Whether a JPEG file is cut short, which `image` hides with grey.
///
/// The decoder's strict mode would also refuse harmless quirks. Its incremental mode adds only this error.
fn ends_early(jpeg: &[u8], header: &impl ImageDecoder) -> bool {
    let colours = if header.color_type().has_color() { ColorSpace::RGB } else { ColorSpace::Luma };
    let options = DecoderOptions::default().set_max_width(u16::MAX.into()).set_max_height(u16::MAX.into());
    let mut decoder =
        zune_jpeg::JpegDecoder::new_with_options(ZCursor::new(jpeg), options.jpeg_set_out_colorspace(colours));
    decoder.set_incremental_mode(true);
    decoder.decode_into(&mut vec![0; header.total_bytes() as usize]).is_err_and(|error| error.is_recoverable_eof())
}

/// The centre of the image in the wanted proportions, scaled to the wanted size.
fn fitted(image: DynamicImage, size: (Option<usize>, Option<usize>), crop: f64) -> io::Result<DynamicImage> {
    let own = [image.height(), image.width()];
    let wanted = [size.0.unwrap_or(own[0] as usize), size.1.unwrap_or(own[1] as usize)];
    if !(1..=MOST_PIXELS).contains(&wanted[0].saturating_mul(wanted[1])) {
        return Err(invalid(format!("as an input it would have size {wanted:?}; the limit is 1 to 2^26 pixels")));
    }
    if size == (None, None) {
        return Ok(image);
    }
    let scale = crop * (f64::from(own[0]) / wanted[0] as f64).min(f64::from(own[1]) / wanted[1] as f64);
    let [height, width] = [0, 1].map(|axis| ((wanted[axis] as f64 * scale).round() as u32).clamp(1, own[axis].max(1)));
    let centre = image.crop_imm((own[1] - width) / 2, (own[0] - height) / 2, width, height);
    Ok(centre.resize_exact(wanted[1] as u32, wanted[0] as u32, FilterType::CatmullRom))
}

/// Reads a text file with one class's name on each line.
pub fn read_labels(path: &Path) -> Result<Vec<String>> {
    FileError::blame(path, || {
        let text = io::read_to_string(encoding_rs_io::DecodeReaderBytes::new(std::fs::File::open(path)?))?;
        Ok(text.trim_start_matches('\u{feff}').trim_end().lines().map(|line| line.trim().into()).collect())
    })
}
