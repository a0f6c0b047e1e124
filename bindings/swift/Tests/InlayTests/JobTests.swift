import Testing

@testable import Inlay

@Suite(.timeLimit(.minutes(1))) struct JobTests {
    let gold: Gold
    let session: Session
    var runtime: Runtime { session.model.runtime }

    init() throws {
        (gold, session) = try (Gold.read(), prompted(load(drive: .manual)))
    }

    /// Starts a task, and returns once that is suspended on the runtime.
    func suspended<Value>(_ body: @escaping @Sendable () async throws -> Value) async throws -> Task<Value, any Error> {
        try #require(!runtime.watcher.hasThread)
        let task = Task(operation: body)
        try await until { runtime.watcher.hasThread }
        return task
    }

    func stepToTheEnd() throws {
        while try runtime.step(for: .milliseconds(1)) > 0 {}
    }

    @Test func aFrameLoopPollsAndReadsWithoutAThread() throws {
        let generation = try session.generate(options: greedy(gold.continuation.count))
        #expect(try generation.poll() == nil && generation.readTokens().isEmpty)
        var text = ""
        while try generation.poll() == nil {
            try runtime.step(for: .microseconds(200))
            text += try generation.readText()
        }
        #expect(try text == session.model.detokenize(gold.continuation))
        #expect(try generation.readTokens() == gold.continuation)
        #expect(!runtime.watcher.hasThread)
    }

    @Test func blockingCallsDoTheWork() throws {
        let generation = try session.generate(options: greedy(4))
        var tokens: [Token] = []
        var hasEnded = false
        while !hasEnded {
            hasEnded = try generation.waitForOutput()
            tokens += try generation.readTokens()
        }
        #expect(tokens == Array(gold.continuation.prefix(4)))
        #expect(try generation.wait(for: .seconds(1))?.tokens == tokens)
    }

    @Test func pausesHoldAJob() throws {
        let job = try session.startDecoding([4, 5])
        try job.pause()
        #expect(try job.wait(for: .milliseconds(5)) == nil)
        try runtime.pause()
        try job.resume()
        #expect(try runtime.step(for: .milliseconds(5)) == 1 && job.progress == 0)
        try runtime.resume()
        try job.wait()
        #expect(try job.resultJSON.decode() == ["tokens_run": 2])
    }

    @Test func anAwaitEndsThroughStepsAndGivesTheSameValueAgain() async throws {
        let job = try runtime.startLoadingModel(atPath: fixture("tiny-bert"))
        let task = try await suspended { try await job.value }
        try stepToTheEnd()
        #expect(try await task.value === job.poll())
    }

    @Test func progressRisesToOne() async throws {
        let job = try session.startDecoding(Array(repeating: 4, count: 600))
        let task = try await suspended { try await job.progressUpdates.collected() }
        try stepToTheEnd()
        let updates = try await task.value
        #expect(updates.first == 0 && updates.last == 1 && updates == Set(updates).sorted())
    }

    @Test func cancellingATaskUndoesItsDecode() async throws {
        let task = try await suspended { try await session.decode([4, 5]) }
        await expectFailure(.busy, "job") { try session.startDecoding([6]) }
        task.cancel()
        await #expect(throws: CancellationError.self) { try await task.value }
        #expect(try runtime.step(for: .milliseconds(1)) == 0 && session.tokens == gold.promptIds)
    }

    @Test func cancellingATaskEndsItsStreamAndNoOther() async throws {
        let generation = try session.generate(options: greedy(4))
        let task = try await suspended { try await generation.collected() }
        let other = try session.fork().generate(options: greedy(4))
        async let reply = other.value
        task.cancel()
        await #expect(throws: CancellationError.self) { try await task.value }
        #expect(try generation.poll()?.finishReason == .cancelled)
        try stepToTheEnd()
        #expect(try await reply.finishReason == .length)
    }

    @Test func aJobThatEndedFirstStillGivesItsValue() async throws {
        let generation = try session.generate(options: greedy(2))
        try stepToTheEnd()
        let task = Task {
            withUnsafeCurrentTask { $0?.cancel() }
            return try await generation.value
        }
        #expect(try await task.value.finishReason == .length)
    }

    @Test func aCancelledJobFailsItsStreamOnce() async throws {
        let job = try session.startDecoding([4])
        job.cancel()
        var updates = job.progressUpdates.makeAsyncIterator()
        #expect(try await updates.next() == 0)
        await expectFailure(.cancelled, "cancelled") { try await updates.next() }
        #expect(try await updates.next() == nil)
    }

    @Test func droppingAJobCancelsIt() throws {
        _ = try session.generate()
        #expect(try runtime.step(for: .zero) == 0)
    }

    @Test func leavingALoopFreesTheSession() async throws {
        let session = try prompted(load())
        for try await _ in try session.generate(options: greedy(900)) { break }
        try await session.rewind(to: 0)
        #expect(try session.tokens.isEmpty)
    }

    @Test(arguments: [false, true])
    func restoringOnOtherWeightsAwaitsTheBytes(byAdapter: Bool) async throws {
        func target() throws -> Session {
            guard byAdapter else {
                return try runtime.startLoadingModel(atPath: fixture("tiny-llama")).wait().makeSession()
            }
            let lora = try session.model.startLoadingLora(atPath: fixture("adapters/tiny-llama")).wait()
            return try session.model.makeSession(options: .init(lora: lora)).fork()
        }
        let (snapshot, other) = try (session.snapshot(), target())
        try runtime.pause()
        let task = try await suspended { try await other.restore(snapshot, options: .init(replay: true)) }
        task.cancel()
        await #expect(throws: CancellationError.self) { try await task.value }
    }

    @Test func closingTheRuntimeFailsWaitersAndLaterCalls() async throws {
        let job = try session.startDecoding([4])
        let task = try await suspended { try await job.value }
        runtime.close()
        runtime.close()
        job.cancel()
        let calls: [() async throws -> Any] = [
            { try await task.value }, { try await job.value }, { try session.tokens },
            { try session.model.makeSession() }, { try runtime.readLog() },
        ]
        for call in calls {
            await expectFailure(.invalidHandle, "released", of: call)
        }
        try await until { !runtime.watcher.hasThread }
    }

    @Test func theRuntimeAndItsThreadLastAsLongAsWhatWasMadeFromIt() async throws {
        weak var runtime: Runtime?
        weak var watcher: Watcher?
        func useAndDrop() async throws {
            let session = try load().makeSession()
            (runtime, watcher) = (session.model.runtime, session.model.runtime.watcher)
            // Otherwise the job might end before it is awaited, and no thread would start.
            try runtime?.pause()
            let task = Task { try await session.decode([5]) }
            try await until { watcher?.hasThread == true }
            try runtime?.resume()
            try await task.value
            #expect(runtime != nil)
        }
        try await useAndDrop()
        try await until { runtime == nil && watcher == nil }
    }
}
