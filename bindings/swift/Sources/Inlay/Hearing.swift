internal import CInlay

/// The words of some audio.
public struct Transcription: Sendable {
    /// A part of the text.
    public struct Segment: Sendable, Equatable, Decodable {
        /// When it begins, in seconds from the audio's start.
        public let start: Double
        /// When it ends.
        public let end: Double
        /// Its words.
        public let text: String
    }

    /// All of the words. It is empty for silence and noise.
    public let text: String
    /// The code of the language that was given or detected.
    public let language: String?
    /// Without ``TranscribeOptions/timestamps``, a segment is all that was said in up to 30 s.
    public let segments: [Segment]
    /// Why it ended. ``FinishReason/length`` means that words may be missing.
    public let finishReason: FinishReason
}

extension Transcription {
    private struct Coded: Decodable {
        let text: String
        let language: String?
        let segments: [Segment]
    }

    init(of job: il_job) throws {
        let summary = try job.summary
        let result = try job.result.decode(as: Coded.self)
        text = result.text
        language = result.language
        segments = result.segments
        finishReason = FinishReason(rawValue: summary.finish_reason)
    }
}

extension Job where Value == Transcription {
    /// The words in pieces as they come, for 30 s of audio at a time.
    public var words: JobStream<String> {
        JobStream<String>(core) { _ in
            let piece = try self.readWords()
            return piece.isEmpty ? nil : piece
        }
    }

    /// Takes what is unread of ``words``. It never blocks, so a frame loop can call it.
    public func readWords() throws -> String {
        String(characters: try drain { il_job_read_text(core.handle, $0, $1, $2, $3) })
    }
}

extension Model {
    /// Gives the words in samples from -1 to 1, of which a channel has `sampleRate` in a second.
    public func transcribe(
        _ samples: [Float], sampleRate: Int, options: TranscribeOptions = .init()
    ) async throws -> Transcription {
        try await startTranscribing(samples, sampleRate: sampleRate, options: options).value
    }

    /// Starts ``transcribe(_:sampleRate:options:)`` as a job. It copies the samples on this thread.
    public func startTranscribing(
        _ samples: [Float], sampleRate: Int, options: TranscribeOptions = .init()
    ) throws -> Job<Transcription> {
        try Job(runtime, options) {
            il_transcribe(handle, samples, samples.count, UInt32(clamping: sampleRate), $0, $1, $2)
        } finish: {
            try Transcription(of: $0)
        }
    }
}
