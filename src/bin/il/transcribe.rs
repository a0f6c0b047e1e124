//! `il transcribe`: the words of a sound file, as text, JSON or subtitles.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;

use clap::{Args, ValueEnum};
use inlay::options::TranscribeOptions;
use inlay::{FinishReason, Job, TimedText};

use crate::flags::Flags;
use crate::output::write_whole;
use crate::setup::{self, HEARING_MODEL, Setup};
use crate::{Result, sound};

#[derive(Args)]
pub struct Arguments {
    /// A WAV, FLAC, MP3 or Ogg Vorbis file; - is standard input.
    file: PathBuf,
    /// The file to write; - is standard output.
    #[arg(short, long, value_name = "FILE", default_value = "-")]
    output: PathBuf,
    /// What to write. Default: by --json or the output's extension, or else text.
    #[arg(long)]
    format: Option<Format>,
    /// The folder of a model that transcribes, or its Hugging Face id.
    #[arg(short, long, default_value = HEARING_MODEL)]
    model: String,
    #[command(flatten)]
    hearing: Flags<TranscribeOptions>,
    #[command(flatten)]
    setup: Setup,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    Text,
    Json,
    Srt,
    Vtt,
}

pub fn run(arguments: &Arguments, json: bool) -> Result<()> {
    let by_extension = arguments.output.extension().and_then(|name| Format::from_str(name.to_str()?, true).ok());
    let format = arguments.format.or(json.then_some(Format::Json)).or(by_extension).unwrap_or(Format::Text);
    if json && format != Format::Json {
        return Err("--json and --format ask for different things: leave one out".into());
    }
    if arguments.hearing.has("channels") {
        return Err("a file says how many channels it has: leave out --channels".into());
    }
    if arguments.file.as_os_str() == "-" && io::stdin().is_terminal() {
        return Err("there is no sound: name a file, or pipe one in".into());
    }
    let mut options = arguments.hearing.0.clone();
    if matches!(format, Format::Srt | Format::Vtt) && !arguments.hearing.has("timestamps") {
        options = options.timestamps(true);
    }
    // Both files are opened first, so that a wrong path costs no work.
    let sound = sound::read(&arguments.file)?;
    write_whole(&arguments.output, |output| {
        let (_runtime, model) = arguments.setup.load(&arguments.model)?;
        let job = model.transcribe(&sound.samples, sound.sample_rate, &options)?;
        drop(sound);
        write(&job, format, output)?;

        let summary = job.summary()?;
        if summary.finish_reason == FinishReason::Length {
            eprintln!("warning: the model reached its limit of tokens, so words may be missing or repeated");
        }
        let seconds = job.transcription()?.duration;
        let factor = seconds / (summary.prompt_time + summary.generation_time).as_secs_f64();
        let device = setup::device(&model);
        Ok(writeln!(io::stderr(), "[{seconds:.1} s of audio at {factor:.1} times real time; on {device}]")?)
    })
}

fn write(job: &Job, format: Format, output: &mut dyn Write) -> Result<()> {
    let mut is_done = false;
    while !is_done {
        is_done = job.wait_for_output(None)?;
        if format == Format::Text {
            output.write_all(job.read_text().as_bytes())?;
            output.flush()?;
        }
    }
    match format {
        Format::Text => writeln!(output)?,
        Format::Json => writeln!(output, "{}", job.result()?)?,
        Format::Srt | Format::Vtt => write_subtitles(&job.transcription()?.segments, format, output)?,
    }
    Ok(output.flush()?)
}

fn write_subtitles(segments: &[TimedText], format: Format, output: &mut dyn Write) -> io::Result<()> {
    if format == Format::Vtt {
        writeln!(output, "WEBVTT\n")?;
    }
    for (number, segment) in (1..).zip(segments) {
        // An empty line would end the cue.
        let mut text = Vec::from_iter(segment.text.split_whitespace()).join(" ");
        if format == Format::Vtt {
            text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
        }
        let [start, end] = [segment.start, segment.end].map(|seconds| clock(seconds, format));
        writeln!(output, "{number}\n{start} --> {end}\n{text}\n")?;
    }
    Ok(())
}

fn clock(seconds: f64, format: Format) -> String {
    let ms = (seconds * 1e3).round() as u64;
    let point = if format == Format::Srt { ',' } else { '.' };
    format!("{:02}:{:02}:{:02}{point}{:03}", ms / 3_600_000, ms / 60_000 % 60, ms / 1000 % 60, ms % 1000)
}
