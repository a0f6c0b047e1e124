internal import CInlay

/// How far ``Session/verify(_:parents:options:)`` followed the guesses.
public struct Verdict: Hashable, Sendable {
    /// The index of the last token that was appended.
    public let last: Int
    /// The token that was picked to follow it. It is not appended: pass it first in the next call.
    public let next: Token
}

extension Session {
    /// Appends the first token, and then those of the others, which are guesses, that ``sample(options:)`` would have
    /// picked one by one. They are all run at once. If it fails or is cancelled, the session is as it was.
    ///
    /// There may be 64 tokens. Without `parents` they are a chain. For a tree it has -1, and then for each guess the
    /// index of the earlier token that it would follow.
    public func verify(_ tokens: [Token], parents: [Int32]? = nil, options: VerifyOptions = .init()) async throws
        -> Verdict
    {
        try await startVerifying(tokens, parents: parents, options: options).value
    }

    /// Starts ``verify(_:parents:options:)`` as a job.
    public func startVerifying(_ tokens: [Token], parents: [Int32]? = nil, options: VerifyOptions = .init()) throws
        -> Job<Verdict>
    {
        // C takes one count for both.
        if let parents, parents.count != tokens.count {
            throw InlayError(.invalidArgument, "\(tokens.count) tokens have \(parents.count) parents, not one each")
        }
        return try Job(model.runtime, options) {
            il_verify_async(handle, tokens, parents, tokens.count, $0, $1, $2)
        } finish: { job in
            var next: Token = 0
            let last = try fetch(0) { il_job_verdict(job, $0, &next, $1) }
            return Verdict(last: last, next: next)
        }
    }
}
