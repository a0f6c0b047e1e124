//! What the fuzz targets share. An input is a label on a line of its own, and then a payload.

pub mod fixtures;
pub mod mutation;

use inlay::options::{GenerateOptions, SampleOptions};
use inlay::{Job, Model, Status};

/// The label, which chooses a fixture, and the payload.
pub fn split(input: &[u8]) -> Option<(&str, &[u8])> {
    let end = input.iter().position(|&byte| byte == b'\n')?;
    Some((str::from_utf8(&input[..end]).ok()?, &input[end + 1..]))
}

/// Any refusal is right for some input, but `Internal` is always a bug.
#[track_caller]
pub fn accepted<T>(result: inlay::Result<T>) -> Option<T> {
    if let Err(error) = &result {
        assert_ne!(error.status(), Status::Internal, "{error}");
    }
    result.ok()
}

/// Runs a job for a few outputs. An input may rightly ask for more of them than there is time for.
pub fn run_briefly(job: inlay::Result<Job>) -> Option<String> {
    let job = accepted(job)?;
    for _ in 0..4 {
        accepted(job.wait_for_output(None))?;
        drop((job.read_text(), job.read_reasoning(), job.read_tokens(), job.read_floats()));
    }
    job.cancel();
    accepted(job.wait(None))?;
    accepted(job.result())
}

pub fn seeded(max_tokens: usize) -> GenerateOptions {
    GenerateOptions::default().max_tokens(max_tokens).sampling(SampleOptions::default().seed(1))
}

/// Puts a model that has loaded to each use that it may have.
pub fn exercise(model: &Model) {
    const TEXT: &str = "The naïve 🦀 <s>\n 12";
    if let Some(tokens) = accepted(model.tokenize(TEXT, &Default::default())) {
        accepted(model.detokenize(&tokens, &Default::default()));
    }
    accepted(model.detokenize(&[0, 1, 2, 3, model.info().vocab_size as i32 - 1], &Default::default()));
    if model.info().sample_rate > 0 {
        run_briefly(model.speak("a", &inlay::options::SpeakOptions::default().max_frames(1)));
    } else if let Some(session) = accepted(model.session(&Default::default())) {
        accepted(session.decode(&[1, 2], &Default::default()));
        run_briefly(session.generate(&seeded(2)));
        accepted(model.chat_tokenize(r#"[{"role": "user", "content": "a"}]"#, &Default::default()));
    } else {
        accepted(model.embed(&["a b"], &Default::default()));
        accepted(model.rerank("a", &["b"], &Default::default()));
        accepted(model.classify(&["a b"], &Default::default()));
        let samples = [0.5; 1000];
        let options = inlay::options::TranscribeOptions::default().skip_silence(false).max_tokens(2);
        run_briefly(model.transcribe(&samples, 16_000, &options));
        let listening = model.listen(16_000, &Default::default());
        run_briefly(listening.and_then(|job| job.push_audio(&samples).and_then(|()| job.end_audio()).map(|()| job)));
    }
}
