//! Plans, loads and runs a model or an adapter. The label is its folder, and the file in it that the payload replaces.

#![no_main]

use inlay::options::{LoraOptions, ModelOptions, PlanOptions, SessionOptions};
use inlay_fuzz::fixtures::{Files, RUNTIME, folder, load, source};
use inlay_fuzz::mutation::{change_anywhere, mutate};
use inlay_fuzz::{accepted, exercise, split};
use libfuzzer_sys::{fuzz_mutator, fuzz_target};

fuzz_target!(|input: &[u8]| {
    run(input);
});

fuzz_mutator!(|input: &mut [u8], size: usize, max_size: usize, seed: u32| {
    mutate(input, size, max_size, seed, change_anywhere)
});

fn run(input: &[u8]) -> Option<()> {
    let (label, payload) = split(input)?;
    let (name, file) = label.split_once(' ')?;
    let mut files = folder(name);
    *files.get_mut(file)? = payload.into();
    if name == "adapters/tiny-llama" {
        return adapt(files);
    }
    let options = ModelOptions::default().source(&source(files.clone()));
    if let Some(model) = accepted(RUNTIME.load("", &options)) {
        exercise(&model);
        accepted(inlay::plan("", &PlanOptions::default().model(options).threads(1)));
    }
    // Without weights, no tensor's shape bounds the config's sizes.
    files.retain(|name, _| !name.contains(".safetensors"));
    let options = ModelOptions::default().source(&source(files));
    accepted(inlay::plan("", &PlanOptions::default().model(options).threads(1))).map(drop)
}

fn adapt(files: Files) -> Option<()> {
    let model = load(folder("tiny-llama"), Default::default());
    let lora = accepted(model.load_lora("", &LoraOptions::default().source(&source(files))))?;
    let session = accepted(model.session(&SessionOptions::default().lora(Some(&lora))))?;
    accepted(session.decode(&[1, 2], &Default::default()))
}
