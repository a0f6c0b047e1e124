internal import CInlay

/// Work that can outlast a frame. Await its ``value``, or ``poll()`` it from a frame loop.
///
/// Cancelling a task that awaits a job, or one of its streams, cancels the job. So does dropping the last reference to
/// it, unless it is a save or a trim.
public final class Job<Value: Sendable>: Sendable {
    let core: JobCore
    private let finish: @Sendable (il_job) throws -> Value
    /// The library gives a model or a vector only once.
    private let finished = Locked<Value?>(nil)

    init(
        _ runtime: Runtime, _ options: some Options, start: JobCore.Start,
        finish: @escaping @Sendable (il_job) throws -> Value
    ) throws {
        self.core = try JobCore(runtime, options, start: start)
        self.finish = finish
    }

    /// What the job made, once it has ended. It does no work, so with ``Drive/manual`` something must step the runtime.
    ///
    /// If the task is cancelled before the job ends, so is the job, and this throws `CancellationError`.
    public var value: Value {
        get async throws { try await core.first(poll) }
    }

    /// What the job made, or `nil` if it has not ended. It neither blocks nor works.
    public func poll() throws -> Value? {
        try core.hasEnded() ? take() : nil
    }

    /// Blocks until the job has ended, and may do the work of any job on this thread.
    @available(*, noasync, message: "await `value` instead")
    public func wait() throws -> Value {
        _ = try core.hasEnded(within: nil)
        return try take()
    }

    /// Like ``wait()``, but gives `nil` if the time runs out. The job goes on.
    @available(*, noasync, message: "await `value` instead")
    public func wait(for timeout: Duration) throws -> Value? {
        try core.hasEnded(within: timeout) ? take() : nil
    }

    /// Like ``wait(for:)``, but also returns when the job has made output or progress since this last returned.
    ///
    /// - Returns: Whether the job has ended.
    @available(*, noasync, message: "iterate over one of the job's streams instead")
    public func waitForOutput(for timeout: Duration? = nil) throws -> Bool {
        try core.hasEnded(within: timeout, orHasOutput: true)
    }

    /// From 0 to 1. For a generation it follows the prompt, because the reply's length isn't known.
    public var progress: Float {
        get throws { try fetch(0) { il_job_progress(core.handle, $0, $1) } }
    }

    /// The ``progress`` now, and then whenever it has changed, until the job ends.
    public var progressUpdates: JobStream<Float> {
        JobStream(core) { last in
            let progress = try self.progress
            return progress == last ? nil : progress
        }
    }

    /// The library's own result of a job that has ended, which may have keys that ``value`` lacks.
    public var resultJSON: JSON {
        get throws { try core.handle.result }
    }

    /// Holds the job where it is until ``resume()``, while others go on. Its session stays busy.
    public func pause() throws {
        try check { il_job_pause(core.handle, $0) }
    }

    /// Undoes any number of calls to ``pause()``.
    public func resume() throws {
        try check { il_job_resume(core.handle, $0) }
    }

    /// Ends the job, unless it has ended already. Its session is free once this returns.
    ///
    /// A generation, a speech or a transcription keeps what it has made, and ends with ``FinishReason/cancelled``. Any
    /// other job changes nothing, and fails with ``Status/cancelled``.
    public func cancel() {
        core.cancel()
    }

    private func take() throws -> Value {
        try finished.withLock { finished in
            let value = try finished ?? finish(core.handle)
            finished = value
            return value
        }
    }
}

extension Job where Value == Void {
    convenience init(_ runtime: Runtime, _ options: some Options, start: JobCore.Start) throws {
        try self.init(runtime, options, start: start) { _ in }
    }
}
