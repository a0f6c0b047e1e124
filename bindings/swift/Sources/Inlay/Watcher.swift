internal import CInlay
import Foundation

/// Lets any number of tasks wait for news of a runtime's jobs, while one thread sleeps in the library for them all.
///
/// It holds the runtime's handle but not the ``Runtime``, whose release is what ends the thread.
final class Watcher: Sendable {
    private struct State {
        var epoch: UInt64 = 0
        var waiters: [CheckedContinuation<Void, Never>] = []
        var hasThread = false
    }

    private let runtime: il_runtime
    private let state = Locked(State())

    init(runtime: il_runtime) {
        self.runtime = runtime
    }

    /// Read it before looking at a job, so that news which comes during the look isn't missed.
    var epoch: UInt64 { state.withLock { $0.epoch } }

    var hasThread: Bool { state.withLock { $0.hasThread } }

    /// Returns once there may be news since `epoch`, or the task is cancelled.
    func news(since epoch: UInt64) async {
        await withTaskCancellationHandler {
            await withCheckedContinuation { waiter in
                if !enlist(waiter, since: epoch) { waiter.resume() }
            }
        } onCancel: {
            // Cancelling a job can wait for a slice of work, so that is left to the task itself.
            announce()
        }
    }

    private func enlist(_ waiter: CheckedContinuation<Void, Never>, since epoch: UInt64) -> Bool {
        state.withLock { state in
            guard state.epoch == epoch else { return false }
            state.waiters.append(waiter)
            if !state.hasThread {
                state.hasThread = true
                let thread = Thread { self.watch() }
                thread.name = "inlay-watcher"
                thread.qualityOfService = .userInitiated
                thread.start()
            }
            return true
        }
    }

    private func watch() {
        var seen: UInt64 = 0
        while il_runtime_watch(runtime, -1, &seen, nil) == IL_OK {
            announce()
        }
        state.withLock { $0.hasThread = false }
        announce()
    }

    private func announce() {
        let waiters = state.withLock { state in
            defer { state.waiters = [] }
            state.epoch += 1
            return state.waiters
        }
        for waiter in waiters {
            waiter.resume()
        }
    }
}
