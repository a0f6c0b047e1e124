internal import CInlay

/// How a speech went.
public struct SpeechSummary: Sendable {
    /// Why it ended. ``FinishReason/length`` stands for ``SpeakOptions/maxFrames``.
    public let finishReason: FinishReason
    /// The frames of audio that it made.
    public let frames: Int
    /// The tokens before the first frame.
    public let promptTokens: Int
    /// The seed that gives the same speech again, or `nil` if nothing was drawn.
    public let seed: Int?
    /// From its start until the prompt had been run.
    public let promptTime: Duration
    /// From then until its end.
    public let generationTime: Duration
}

extension SpeechSummary {
    private struct Coded: Decodable {
        let seed: Int?
    }

    init(of job: il_job) throws {
        let summary = try job.summary
        let result = try job.result.decode(as: Coded.self)
        finishReason = FinishReason(rawValue: summary.finish_reason)
        frames = Int(summary.generated_tokens)
        promptTokens = Int(summary.prompt_tokens)
        seed = result.seed
        promptTime = .milliseconds(Double(summary.prompt_ms))
        generationTime = .milliseconds(Double(summary.generation_ms))
    }
}

extension Job where Value == SpeechSummary {
    /// The audio in pieces as it comes: mono, from -1 to 1, at ``Model/Info/sampleRate``.
    public var samples: JobStream<[Float]> {
        JobStream<[Float]>(core) { _ in
            let piece = try self.readSamples()
            return piece.isEmpty ? nil : piece
        }
    }

    /// Takes what is unread of ``samples``. It never blocks, so a frame loop can call it.
    public func readSamples() throws -> [Float] {
        try core.handle.readFloats()
    }

    /// Takes the unread codes of the frames, end to end. It never blocks.
    public func readCodes() throws -> [Token] {
        try drain { il_job_read_tokens(core.handle, $0, $1, $2, $3) }
    }
}

extension Model {
    /// Gives a text as mono samples from -1 to 1, at ``Info/sampleRate``.
    ///
    /// Reaching ``SpeakOptions/maxFrames`` or the end of the context is no error: ``startSpeaking(_:options:)`` tells
    /// why it ended.
    public func speak(_ text: String, options: SpeakOptions = .init()) async throws -> [Float] {
        let job = try startSpeaking(text, options: options)
        _ = try await job.value
        return try withExtendedLifetime(job) { try job.readSamples() }
    }

    /// Starts ``speak(_:options:)`` as a job, whose samples can be read as they come. It tokenises on this thread.
    public func startSpeaking(_ text: String, options: SpeakOptions = .init()) throws -> Job<SpeechSummary> {
        try Job(runtime, options) {
            il_speak(handle, text, text.utf8.count, $0, $1, $2)
        } finish: {
            try SpeechSummary(of: $0)
        }
    }
}
