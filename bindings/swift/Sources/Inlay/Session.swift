internal import CInlay

/// A sequence of tokens, with its cache and its chat transcript.
///
/// It runs one job at a time, and a second throws ``Status/busy``. Reading it during a job sees the last token that the
/// job has committed.
public final class Session: Sendable {
    let handle: il_session
    /// The model that it runs on.
    public let model: Model

    init(_ handle: il_session, of model: Model) {
        self.handle = handle
        self.model = model
    }

    deinit { il_session_release(handle, nil) }

    /// Appends tokens and runs them. If it fails or is cancelled, the session is as it was.
    public func decode(_ tokens: [Token], options: DecodeOptions = .init()) async throws {
        try await startDecoding(tokens, options: options).value
    }

    /// Starts ``decode(_:options:)`` as a job.
    public func startDecoding(_ tokens: [Token], options: DecodeOptions = .init()) throws -> Job<Void> {
        try Job(model.runtime, options) { il_decode_async(handle, tokens, tokens.count, $0, $1, $2) }
    }

    /// Appends rows of ``Model/Info/hiddenSize`` floats, end to end, in place of tokens' embeddings, and runs them.
    public func decode(embeddings: [Float], options: DecodeOptions = .init()) async throws {
        try await startDecoding(embeddings: embeddings, options: options).value
    }

    /// Starts ``decode(embeddings:options:)`` as a job.
    public func startDecoding(embeddings: [Float], options: DecodeOptions = .init()) throws -> Job<Void> {
        let width = model.info.hiddenSize
        guard embeddings.count.isMultiple(of: width) else {
            throw InlayError(.invalidArgument, "\(embeddings.count) floats are not whole rows of \(width)")
        }
        return try Job(model.runtime, options) {
            il_decode_embeds_async(handle, embeddings, embeddings.count / width, $0, $1, $2)
        }
    }

    /// Keeps the first `length` tokens, and the messages whose text is all within them. 0 resets the session.
    public func rewind(to length: Int, options: JobOptions = .init()) async throws {
        try await startRewinding(to: length, options: options).value
    }

    /// Starts ``rewind(to:options:)`` as a job.
    public func startRewinding(to length: Int, options: JobOptions = .init()) throws -> Job<Void> {
        guard length >= 0 else { throw InlayError(.invalidArgument, "a session can't keep \(length) tokens") }
        return try Job(model.runtime, options) { il_session_rewind_async(handle, length, $0, $1, $2) }
    }

    /// Makes a session with the same state, at once. The two share memory, and neither affects the other.
    public func fork(options: SessionOptions = .init()) throws -> Session {
        let fork = try options.get(il_session()) { il_session_fork(handle, $0, $1, $2) }
        return Session(fork, of: model)
    }

    /// Picks a token from the last logits. It is not appended: decode it for that.
    public func sample(options: SampleOptions = .init()) throws -> Token {
        try options.get(0) { il_sample(handle, $0, $1, $2) }
    }

    /// The logits of the last position, or those of each row, end to end, of a decode with ``Outputs/all``.
    public var logits: [Float] {
        get throws { try fetchArray(expecting: model.info.vocabSize) { il_logits(handle, $0, $1, $2, $3) } }
    }

    /// The hidden state after the final norm, for each row that ``logits`` has.
    public var hiddenState: [Float] {
        get throws { try fetchArray(expecting: model.info.hiddenSize) { il_hidden(handle, $0, $1, $2, $3) } }
    }

    /// Each layer's output at the last position, end to end, after a decode with ``DecodeOptions/trace``.
    public var trace: [Float] {
        get throws { try fetchArray { il_trace(handle, $0, $1, $2, $3) } }
    }

    /// Every token that it holds, with -1 for a row that was given as an embedding.
    public var tokens: [Token] {
        get throws { try fetchArray { il_session_tokens(handle, $0, $1, $2, $3) } }
    }
}
