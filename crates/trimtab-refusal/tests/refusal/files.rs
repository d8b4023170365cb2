use serde_json::{Value, json};
use trimtab_fixtures::{Stored, assert_mentions, assert_opens_whole, message, read_tensors};
use trimtab_refusal::{AblateReport, Activations, Direction, ExportConfig, ExportReport, Report, export};

fn stored(name: &str) -> String {
    format!("{}/tests/stored/{name}", env!("CARGO_MANIFEST_DIR"))
}

#[test]
fn a_saved_direction_is_plain_safetensors_and_reads_back() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("direction.safetensors");
    Direction::new(vec![3.0, -4.0], 2, -3, 6).unwrap().of_model("a/\"b\"", "llama").save(&path).unwrap();
    assert_eq!(read_tensors(&path)["direction"], Stored::new(&[2], &[3.0, -4.0]));
    let read = Direction::load(folder.path()).unwrap();
    assert_eq!((read.layer(), read.position(), read.norm(), read.model()), (2, -3, 5.0, "a/\"b\""));
}

#[test]
fn a_faulty_direction_file_is_named_with_its_fault() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("bad.safetensors");
    let good = json!({ "format": "trimtab.direction/1", "layer": "2", "position": "-1", "model": "m", "model_type": "llama", "num_layers": "4" });
    let load = |key: &str, value: Value, name: &str, shape: &[usize], values: [f32; 2]| {
        let mut metadata = good.as_object().unwrap().clone();
        metadata.insert(key.into(), value);
        metadata.retain(|_, value| !value.is_null());
        let tensor = json!({ "dtype": "F32", "shape": shape, "data_offsets": [0, 8] });
        let header = json!({ "__metadata__": metadata, name: tensor }).to_string();
        let data = Stored::new(&[2], &values).bytes;
        std::fs::write(&path, [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &data].concat()).unwrap();
        Direction::load(&path)
    };
    assert_eq!(load("extra", "key".into(), "direction", &[2], [1.0, 0.0]).unwrap().layer(), 2);
    for key in good.as_object().unwrap().keys() {
        assert_mentions(&message(load(key, Value::Null, "direction", &[2], [1.0, 0.0])), &["bad.safetensors", key]);
    }
    for (key, value) in [("format", "trimtab.direction/2"), ("layer", "4"), ("layer", "-1"), ("position", "last")] {
        assert_mentions(
            &message(load(key, value.into(), "direction", &[2], [1.0, 0.0])),
            &["bad.safetensors", key, value],
        );
    }
    for (name, shape, values, cause) in [
        ("r", &[2][..], [1.0, 0.0], "missing"),
        ("direction", &[1, 2], [1.0, 0.0], "[1, 2]"),
        ("direction", &[2], [0.0, 0.0], "zero"),
        ("direction", &[2], [1.0, f32::NAN], "non-finite"),
    ] {
        assert_mentions(&message(load("extra", Value::Null, name, shape, values)), &["bad.safetensors", cause]);
    }
}

#[test]
fn a_control_vector_has_the_bytes_of_the_gguf_package_and_starts_at_layer_2() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("vector.gguf");
    let at = |layer| Direction::new(vec![1.0, -2.0, 0.5], layer, -1, 6).unwrap().of_model("m", "llama");
    assert_mentions(
        &message(export(&at(1), &path, &ExportConfig::default().strength(1.0))),
        &["layer 1", "from layer 2"],
    );
    assert_mentions(&message(export(&at(2), &path, &ExportConfig::default().strength(1e39))), &["strength"]);
    assert!(!path.exists());
    assert_eq!(export(&at(2), &path, &ExportConfig::default().strength(-2.0)).unwrap().tensor, "direction.1");
    // Written by `gguf.GGUFWriter` 0.19.
    assert_eq!(std::fs::read(path).unwrap(), std::fs::read(stored("vector.gguf")).unwrap());
}

#[test]
fn files_of_format_version_1_open_whole() {
    assert_opens_whole::<Report>(include_str!("../stored/refusal-find-1.json"));
    assert_opens_whole::<AblateReport>(include_str!("../stored/refusal-ablate-1.json"));
    assert_opens_whole::<ExportReport>(include_str!("../stored/refusal-export-1.json"));
    assert_opens_whole::<Activations>(include_str!("../stored/refusal-activations-1.json"));
    let direction = Direction::load(stored("direction-1.safetensors")).unwrap();
    assert_eq!(direction.vector(), read_tensors(stored("direction-1.safetensors"))["direction"].values());
    assert_eq!((direction.layer(), direction.position()), (1, -1));
}
