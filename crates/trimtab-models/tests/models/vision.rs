use serde_json::json;
use trimtab_core::{device, progress::Silent};
use trimtab_fixtures::{
    RESNETS, Scratch, Stored, assert_close, assert_mentions, expected, folder, image, message, numbers,
};
use trimtab_models::{CausalLm, ResNet};

use crate::values;

#[test]
fn logits_agree_with_timm_on_exact_resized_and_jpeg_images() {
    for name in RESNETS {
        let model = ResNet::load(&folder(name), &device::cpu()).unwrap();
        for (file, key) in [("square.png", "logits"), ("wide.png", "wide.png"), ("square.jpg", "square.jpg")] {
            let picture = model.read_image(image(file).as_ref()).unwrap();
            assert_close(values(model.logits(model.features(picture.pixels))), numbers(&expected(name)[key]), 1e-5);
        }
    }
}

#[test]
fn a_photo_is_turned_as_its_exif_orientation_says() {
    let (scratch, model) = (Scratch::new(RESNETS[0]), ResNet::load(&folder(RESNETS[0]), &device::cpu()).unwrap());
    let jpeg = std::fs::read(image("square.jpg")).unwrap();
    // An APP1 segment whose one tag is orientation 6: a quarter turn clockwise.
    let exif = b"\xff\xe1\0\x22Exif\0\0MM\0\x2a\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0";
    let turned = model.read_image(&scratch.write("photo.jpg", [&jpeg[..2], exif, &jpeg[2..]].concat())).unwrap();
    let plain = model.read_image(image("square.jpg").as_ref()).unwrap();
    assert_eq!(turned.pixels.into_data(), plain.pixels.swap_dims(2, 3).flip([3]).into_data());
}

#[test]
fn cut_foreign_and_oversized_images_are_refused_and_a_sliver_is_read() {
    let (scratch, model) = (Scratch::new(RESNETS[0]), ResNet::load(&folder(RESNETS[0]), &device::cpu()).unwrap());
    let [png, jpeg] = ["square.png", "square.jpg"].map(|name| std::fs::read(image(name)).unwrap());
    let sized = |sides: [u16; 2]| {
        let (mut bytes, frame) = (jpeg.clone(), jpeg.windows(2).position(|pair| pair == [0xff, 0xc0]).unwrap());
        bytes[frame + 5..frame + 9].copy_from_slice(&sides.map(u16::to_be_bytes).concat());
        bytes
    };
    for (bytes, cause) in [
        (&png[..png.len() / 2], "damaged"),
        (&jpeg[..jpeg.len() - 200], "cut short"),
        (b"GIF89a", "neither"),
        (&[], "neither"),
        (&sized([60_000, 60_000]), "limit"),
    ] {
        assert_mentions(&message(model.read_image(&scratch.write("photo", bytes))), &["photo", cause]);
    }
    assert_eq!(model.read_image(&scratch.write("photo", sized([1, 560]))).unwrap().pixels.dims(), [1, 3, 96, 96]);
}

#[test]
fn what_is_not_a_plain_resnet_is_refused_by_name() {
    let copy = || Scratch::new(RESNETS[1]);
    for (scratch, cause) in [
        (copy().config(json!({ "architecture": "resnet50d" })), "resnet50d"),
        (copy().config(json!({ "model_args": { "output_stride": 8 } })), "model_args"),
        (copy().config(json!({ "global_pool": "max" })), "global_pool"),
        (copy().config(json!({ "pretrained_cfg": { "input_size": [1, 28, 28] } })), "pretrained_cfg.input_size"),
        (copy().config(json!({ "pretrained_cfg": { "std": [0, 1, 1] } })), "pretrained_cfg.std"),
        (
            copy().tensors(|tensors| drop(tensors.insert("layer1.0.se.fc1.bias".into(), Stored::new(&[1], &[0.0])))),
            "se.fc1",
        ),
        (copy().tensors(|tensors| drop(tensors.remove("layer2.0.downsample.0.weight"))), "downsample.0.weight"),
        (
            copy().tensors(|tensors| {
                drop(tensors.insert("layer3.1.conv2.weight".into(), Stored::new(&[1, 1, 3, 3], &[0.0; 9])))
            }),
            "layer3.1",
        ),
        (Scratch::new("gpt2"), "needs a ResNet"),
    ] {
        assert_mentions(&message(ResNet::load(&scratch.model(), &device::cpu())), &[cause]);
    }
    assert_mentions(&message(CausalLm::load(&folder(RESNETS[0]), &device::cpu())), &["is a ResNet"]);
    let checkpoint = trimtab_models::open(&folder(RESNETS[0]), &mut Silent).unwrap();
    assert!(trimtab_models::diff(&checkpoint, &checkpoint, &mut Silent).unwrap().unchanged > 50);
}
