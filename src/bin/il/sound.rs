//! Sound from WAV, FLAC, MP3 and Ogg Vorbis files.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::path::Path;

use symphonia::core::errors::Error;
use symphonia::core::formats::TrackType;
use symphonia::core::formats::well_known::FORMAT_ID_WAVE;
use symphonia::core::io::{MediaSourceStream, ReadOnlySource};

use crate::{Result, originals};

const FORMATS: &str = "WAV, FLAC, MP3 or Ogg Vorbis";

#[derive(Default)]
pub struct Sound {
    /// The mean of the channels.
    pub samples: Vec<f32>,
    pub sample_rate: usize,
}

/// The path `-` is standard input.
pub fn read(path: &Path) -> Result<Sound> {
    originals::keep(path);
    let name = if path == "-" { "standard input".into() } else { path.display().to_string() };
    let open = || -> Result<Sound> {
        let file: Box<dyn Read + Send + Sync> =
            if path == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
        let mut file = BufReader::new(file);
        if file.fill_buf()?.is_empty() {
            return Err("it is empty".into());
        }
        // Read as a stream, an MP3 file promises only a length that it states, and not one that is guessed.
        decode(MediaSourceStream::new(Box::new(ReadOnlySource::new(file)), Default::default()))
    };
    open().map_err(|cause| format!("can't read {name}: {cause}").into())
}

fn decode(stream: MediaSourceStream<'_>) -> Result<Sound> {
    let probed =
        symphonia::default::get_probe().probe(&Default::default(), stream, Default::default(), Default::default());
    let mut format = probed.map_err(|cause| explain(&cause, &Sound::default()))?;
    let track = format.default_track(TrackType::Audio).ok_or("it has no sound")?.clone();
    let codec = track.codec_params.as_ref().and_then(|codec| codec.audio()).ok_or("it has no sound")?;
    let mut decoder = symphonia::default::get_codecs()
        .make_audio_decoder(codec, &Default::default())
        .map_err(|cause| explain(&cause, &Sound::default()))?;
    // A program that writes a WAV file to a pipe can't know its length.
    let is_open_ended = format.format_info().format == FORMAT_ID_WAVE && track.num_frames.is_none();

    let mut sound = Sound::default();
    let mut interleaved = Vec::<f32>::new();
    loop {
        let packet = match format.next_packet() {
            Ok(Some(packet)) if packet.track_id == track.id => packet,
            Ok(Some(_)) => continue,
            Ok(None) => break,
            Err(cause) if is_open_ended && is_early_end(&cause) => break,
            Err(cause) => return Err(explain(&cause, &sound).into()),
        };
        let decoded = decoder.decode(&packet).map_err(|cause| explain(&cause, &sound))?;
        let channels = decoded.num_planes().max(1);
        sound.sample_rate = decoded.spec().rate() as usize;
        decoded.copy_to_vec_interleaved(&mut interleaved);
        sound.samples.try_reserve(decoded.frames()).map_err(|_| "there is no memory for so much sound: split it")?;
        sound.samples.extend(interleaved.chunks(channels).map(|frame| frame.iter().sum::<f32>() / channels as f32));
    }
    if track.num_frames.is_some_and(|promised| (sound.samples.len() as u64) < promised) {
        return Err(explain(&Error::IoError(ErrorKind::UnexpectedEof.into()), &sound).into());
    }
    if sound.samples.is_empty() { Err("it has no samples".into()) } else { Ok(sound) }
}

fn is_early_end(cause: &Error) -> bool {
    matches!(cause, Error::IoError(cause) if cause.kind() == ErrorKind::UnexpectedEof)
}

/// `sound` is what came before the fault.
fn explain(cause: &Error, sound: &Sound) -> String {
    let seconds = sound.samples.len() as f64 / sound.sample_rate.max(1) as f64;
    match cause {
        _ if is_early_end(cause) => format!("it is cut off after {seconds:.1} s: copy or record it again"),
        Error::IoError(cause) => cause.to_string(),
        Error::Unsupported(_) => format!("it is not {FORMATS}, or its start is damaged: convert it to one of those"),
        Error::ResetRequired => {
            format!("another stream follows at {seconds:.1} s: join them into one, or split the file")
        }
        _ => format!("it is damaged at {seconds:.1} s ({cause}): copy it again, or convert it"),
    }
}
