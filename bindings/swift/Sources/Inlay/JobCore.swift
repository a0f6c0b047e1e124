internal import CInlay

/// The part of a job that doesn't depend on its value. Jobs and their streams share it.
final class JobCore: Sendable {
    typealias Start = (il_options, Out<il_job>, Out<il_error>) throws -> il_status

    let handle: il_job
    private let runtime: Runtime
    private let loan: Loan

    init(_ runtime: Runtime, _ options: some Options, start: Start) throws {
        let loan = Loan(options)
        self.handle = try loan.explainingErrors { try options.get(il_job(), start) }
        self.runtime = runtime
        self.loan = loan
    }

    deinit {
        il_job_release(handle, nil)
        withExtendedLifetime(loan) {}
    }

    /// Whether the job has ended. Throws its error, if it failed.
    func hasEnded(within timeout: Duration? = .zero, orHasOutput: Bool = false) throws -> Bool {
        let wait = orHasOutput ? il_job_wait_output : il_job_wait
        let milliseconds: Int32 = timeout?.count(of: .milliseconds(1)) ?? -1
        return try loan.explainingErrors { try fetch(0) { wait(handle, milliseconds, $0, $1) } != 0 }
    }

    /// Its only error is that the runtime was closed, which has cancelled the job too.
    func cancel() {
        il_job_cancel(handle, nil)
    }

    /// Suspends until `look` finds something, which it must once the job has ended.
    func first<Found>(_ look: () throws -> Found?) async throws -> Found {
        while true {
            let epoch = runtime.watcher.epoch
            if Task.isCancelled {
                cancel()
                // A job that got to its end first has changed its session, so the caller must hear of its success.
                if wasCancelled { throw CancellationError() }
            }
            if let found = try look() { return found }
            await runtime.watcher.news(since: epoch)
        }
    }

    private var wasCancelled: Bool {
        il_job_wait(handle, 0, nil, nil) == IL_ERR_CANCELLED
            || (try? handle.summary)?.finish_reason == IL_FINISH_CANCELLED
    }
}

extension il_job {
    /// Only a generation, a speech or a transcription that has ended has one.
    var summary: il_summary {
        get throws {
            var summary = il_summary()
            summary.struct_size = structSize(il_summary.self)
            return try fetch(summary) { il_job_summary(self, $0, $1) }
        }
    }

    var result: JSON {
        get throws { JSON(String(characters: try fetchArray { il_job_result(self, $0, $1, $2, $3) })) }
    }

    func readFloats() throws -> [Float] {
        try drain { il_job_read_floats(self, $0, $1, $2, $3) }
    }
}
