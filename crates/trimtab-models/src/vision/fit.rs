//! Brings an image to a model's input size, as timm does for evaluation.

use image::{Rgb, RgbImage, imageops};

use super::resize::{Filter, resize};
use crate::convolution::{CropMode, Preparation};

/// Resizes the image by the frame that the input is a share of, and keeps the centre.
pub(super) fn fit(image: &RgbImage, preparation: &Preparation) -> RgbImage {
    let [height, width] = preparation.size.map(|side| side as u32);
    let frame = [width, height].map(|side| (f64::from(side) / preparation.crop).floor().max(1.0));
    let shortened = (preparation.mode == CropMode::Center).then(|| without_far_ends(image, width, height));
    let image = shortened.as_ref().unwrap_or(image);
    let sides = [image.width(), image.height()].map(f64::from);
    let [across, down] = [sides[0] / frame[0], sides[1] / frame[1]];
    let scaled = match preparation.mode {
        CropMode::Squash => frame,
        CropMode::Border => sides.map(|side| (side / across.max(down)).round_ties_even()),
        // timm leaves a square frame to torchvision, which rounds down.
        CropMode::Center if frame[0] == frame[1] => sides.map(|side| frame[0] * side / sides[0].min(sides[1])),
        CropMode::Center => sides.map(|side| (side / across.min(down)).round_ties_even()),
    };
    let [scaled_width, scaled_height] = scaled.map(|side| (side as u32).max(1));
    let filter = if preparation.bicubic { Filter::Bicubic } else { Filter::Bilinear };
    let border = match preparation.mode {
        CropMode::Border => preparation.mean.map(|mean| (255.0 * mean).round_ties_even() as u8),
        _ => [0; 3],
    };
    centre(&resize(image, scaled_width, scaled_height, filter), width, height, Rgb(border))
}

/// Cuts the ends of a very long image, since scaling it up whole could fill the memory.
fn without_far_ends(image: &RgbImage, width: u32, height: u32) -> RgbImage {
    const MAX_ASPECT: u64 = 32;
    let kept = |side: u32, across: u32, own: u32, other: u32| {
        (MAX_ASPECT * u64::from(across) * u64::from(own)).div_ceil(other.into()).min(side.into()) as u32
    };
    let kept_width = kept(image.width(), image.height(), width, height);
    centre(image, kept_width, kept(image.height(), image.width(), height, width), Rgb([0; 3]))
}

/// The middle of the image, on a `border` where the image is the smaller.
fn centre(image: &RgbImage, width: u32, height: u32, border: Rgb<u8>) -> RgbImage {
    let offset = |found: u32, wanted: u32| match found.checked_sub(wanted) {
        Some(excess) => -(f64::from(excess) / 2.0).round_ties_even() as i64,
        None => i64::from((wanted - found) / 2),
    };
    let mut canvas = RgbImage::from_pixel(width, height, border);
    imageops::replace(&mut canvas, image, offset(image.width(), width), offset(image.height(), height));
    canvas
}
