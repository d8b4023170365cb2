//! PNG and JPEG files as a model's input.

use std::io::{Cursor, Read};
use std::path::Path;

use burn::tensor::{DType, Device, Tensor, TensorData};
use image::metadata::Orientation;
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader, RgbImage};
use libjpeg_turbo_rs::PixelFormat;
use trimtab_core::report::InputFile;

use super::fit::fit;
use crate::Error;
use crate::convolution::Preparation;

const MAX_BYTES: u64 = 256 << 20;
const MAX_PIXELS: u64 = 1 << 26;

/// An image that is ready for a model.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Picture {
    /// The normalised pixels, `[1, 3, height, width]`.
    pub pixels: Tensor<4>,
    /// The file's name and hash, for a report.
    pub input: InputFile,
}

/// The upright image.
fn decode(bytes: &[u8]) -> Result<RgbImage, String> {
    let format =
        image::guess_format(bytes).ok().filter(|format| matches!(format, ImageFormat::Png | ImageFormat::Jpeg));
    let format = format.ok_or("this is neither a PNG nor a JPEG image")?;
    let damaged = |error| format!("the image is damaged: {error}");
    let mut decoder = ImageReader::with_format(Cursor::new(bytes), format).into_decoder().map_err(damaged)?;
    let (width, height) = decoder.dimensions();
    if !(1..=MAX_PIXELS).contains(&(u64::from(width) * u64::from(height))) {
        return Err(format!("the image has {width} x {height} pixels, but the limit is {MAX_PIXELS} in all"));
    }
    // The decoder would paint the rest of a cut JPEG grey. A whole one has an end marker after its last scan.
    let last = |marker: u8| bytes.windows(2).rposition(|pair| pair == [0xff, marker]);
    if format == ImageFormat::Jpeg && last(0xd9) < last(0xda) {
        return Err("the image is damaged: it is cut short".into());
    }
    let orientation = decoder.orientation().unwrap_or(Orientation::NoTransforms);
    let mut image = match format {
        ImageFormat::Jpeg => decode_jpeg(bytes)?.into(),
        _ => DynamicImage::from_decoder(decoder).map_err(damaged)?,
    };
    image.apply_orientation(orientation);
    Ok(image.into_rgb8())
}

/// JPEG leaves the rounding to each decoder. This one gives the pixels of libjpeg-turbo, which PIL uses.
fn decode_jpeg(bytes: &[u8]) -> Result<RgbImage, String> {
    let image = libjpeg_turbo_rs::decompress_to(bytes, PixelFormat::Rgb);
    let image = image.map_err(|error| format!("the image is damaged, or of a rare kind: {error}"))?;
    RgbImage::from_raw(image.width as u32, image.height as u32, image.data).ok_or("the image is damaged".into())
}

impl Picture {
    pub(super) fn read(path: &Path, preparation: &Preparation, device: &Device) -> Result<Self, Error> {
        let fault = |cause: String| trimtab_core::Error::file(path, cause);
        let mut bytes = Vec::new();
        let read = std::fs::File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes));
        if read.map_err(|error| fault(format!("cannot read the image: {error}")))? as u64 > MAX_BYTES {
            return Err(fault(format!("the image is over the limit of {} MiB", MAX_BYTES >> 20)).into());
        }
        let mut image = decode(&bytes).map_err(fault)?;
        let Preparation { size, mean, std, .. } = *preparation;
        let sides = size.map(|side| side as u32);
        if [image.height(), image.width()] != sides {
            image = fit(&image, preparation);
        }
        let [mean, std] = [mean, std].map(|values| values.map(|value| value as f32));
        let channel = |c: usize| image.pixels().map(move |pixel| (f32::from(pixel[c]) / 255.0 - mean[c]) / std[c]);
        let data = TensorData::new((0..3).flat_map(channel).collect(), [1, 3, size[0], size[1]]);
        let pixels = Tensor::from_data(data, (device, DType::F32));
        Ok(Picture { pixels, input: InputFile::new(path, &bytes) })
    }
}
