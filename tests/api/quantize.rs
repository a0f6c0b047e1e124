//! Writing GGUF files, and what calibration gains.

use std::fs;
use std::path::{Path, PathBuf};

use inlay::options::*;
use inlay::{Model, Status};

use crate::common::*;
use crate::parity::mean_divergences;
use crate::support::{SMOLLM2, data, hub_model};

fn write(model: impl AsRef<Path>, folder: &Path, weights: Weights, text: Option<&str>) -> PathBuf {
    let output = folder.join(format!("{} {}.gguf", weights.name(), text.is_some()));
    inlay::quantize(model, &output, text, &QuantizeOptions::default().weights(weights), |_| true).unwrap();
    output
}

fn prose() -> String {
    fs::read_to_string(data("prose.txt")).unwrap()
}

fn logits(model: &Model) -> Vec<f32> {
    session(model, &some_tokens(50, 0)).logits().unwrap()
}

#[test]
fn a_file_holds_what_loading_with_the_same_weights_does() {
    let (runtime, folder) = (cpu(), tempfile::tempdir().unwrap());
    for weights in [Weights::Stored, Weights::F32, Weights::Q8_0, Weights::Q5KM, Weights::Q4KM, Weights::Q4_0] {
        let written = runtime.load(write(data("tiny-llama"), folder.path(), weights, None), &exact()).unwrap();
        let converted = runtime.load(data("tiny-llama"), &exact().weights(weights)).unwrap();
        assert_eq!(written.info().weight_bytes, converted.info().weight_bytes, "{weights:?}");
        assert!(relative_error(&logits(&written), &logits(&converted)) < 1e-5, "{weights:?}");
    }
}

#[test]
fn calibration_lowers_the_error_of_each_kind_of_layer() {
    let (runtime, folder, text) = (cpu(), tempfile::tempdir().unwrap(), prose());
    let (calibration, held_out) = text.split_at(text.ceil_char_boundary(text.len() * 3 / 4));
    for name in ["tiny-llama", "decoders/gpt2", "decoders/gemma3", "decoders/qwen3_5", "decoders/qwen3-moe"] {
        let original = load(&runtime, name);
        let files = [None, Some(calibration)].map(|text| write(data(name), folder.path(), Weights::Q4_0, text));
        assert_eq!(files[0].metadata().unwrap().len(), files[1].metadata().unwrap().len());
        let tokens = original.tokenize(held_out, &Default::default()).unwrap();
        let models = files.map(|file| runtime.load(file, &exact()).unwrap());
        let [plain, calibrated] = mean_divergences(&original, &models, &tokens[..original.info().context.min(500)]);
        println!("{name}: {plain:.5} to {calibrated:.5}");
        assert!(calibrated < plain, "{name}: {plain} to {calibrated}");
    }
}

#[test]
fn smollm2_as_gguf_has_the_ids_and_the_chats_of_its_folder() {
    let (Some(model), folder) = (hub_model(SMOLLM2), tempfile::tempdir().unwrap()) else { return };
    let file = write(model, folder.path(), Weights::Q4KM, None);
    // llama-quantize's file has this size.
    assert!(file.metadata().unwrap().len() <= 105_453_984);
    crate::parity::assert_same_text_handling(&file, "smollm2-135m");
}

#[test]
fn a_failure_leaves_the_earlier_file_and_nothing_else() {
    let folder = tempfile::tempdir().unwrap();
    let file = write(data("tiny-llama"), folder.path(), Weights::Q8_0, None);
    let (before, options) = (fs::read(&file).unwrap(), QuantizeOptions::default());
    let again = |text, options: &QuantizeOptions| {
        inlay::quantize(data("tiny-llama"), &file, text, options, |share| share < 0.5)
    };
    assert_refused(again(None, &options), Status::Cancelled, "cancelled");
    assert_refused(again(Some("Too short."), &options), Status::InvalidArgument, "at least 2048");
    assert_refused(
        again(Some("Any."), &options.clone().weights(Weights::F16)),
        Status::InvalidArgument,
        "rounds nothing",
    );
    assert_refused(again(None, &options.clone().calibration_tokens(4096)), Status::InvalidArgument, "needs a text");
    assert_refused(
        inlay::quantize(&file, &file, None, &options, |_| true),
        Status::InvalidArgument,
        "the model itself",
    );
    assert_refused(
        inlay::quantize(&file, folder.path().join("no/such"), None, &options, |_| true),
        Status::Io,
        "can't write",
    );
    assert!(fs::read(&file).unwrap() == before && fs::read_dir(folder.path()).unwrap().count() == 1);
}
