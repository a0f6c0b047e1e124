import CInlay
import Foundation
import Testing

@testable import Inlay

@Suite(.timeLimit(.minutes(1))) struct LibraryTests {
    @Test func anOlderLibraryIsRefused() async throws {
        try Library.requireCompatible(UInt32(IL_ABI_VERSION) + 1)
        await expectFailure(.unsupported, "\(Library.version) has ABI version 0") { try Library.requireCompatible(0) }
        #expect(Library.version.split(separator: ".").count == 3)
    }

    @Test func statusesHaveTheLibrarysNames() {
        let statuses: [String: Status] = [
            "INVALID_ARGUMENT": .invalidArgument, "INVALID_HANDLE": .invalidHandle, "IO": .io, "BAD_MODEL": .badModel,
            "UNSUPPORTED": .unsupported, "OUT_OF_MEMORY": .outOfMemory, "CONTEXT_FULL": .contextFull, "BUSY": .busy,
            "CANCELLED": .cancelled, "NO_DEVICE": .noDevice, "DEVICE_LOST": .deviceLost, "BAD_SNAPSHOT": .badSnapshot,
            "WRONG_MODEL": .wrongModel, "INTERNAL": .internalError,
        ]
        for (name, status) in statuses {
            #expect("\(status)" == "IL_ERR_\(name)")
        }
    }

    @Test func valuesOfALaterLibraryComeThrough() async throws {
        let error = await expectFailure(Status(rawValue: 999), "new") {
            try check { error in
                (error.pointee.message.0, error.pointee.message.1, error.pointee.message.2) = (110, 101, 119)
                return 999
            }
        }
        #expect(error?.description == "IL_ERR_UNKNOWN: new")
        #expect(error?.localizedDescription == "new")
        #expect(try Backend(code: 7).code == 7)
    }

    @Test func aStatusIsAPatternOfCatch() async throws {
        do {
            _ = try await cpu().loadModel(atPath: fixture("missing"))
            Issue.record("it loaded")
        } catch Status.busy {
            Issue.record("the wrong pattern matched")
        } catch Status.io {}
    }

    @Test func anOutputThatKeepsGrowingIsReadWhole() throws {
        var sizes = [5, 9, 9]
        let output: [Int] = try fetchArray(expecting: 1) { out, cap, len, _ in
            len.pointee = sizes.removeFirst()
            guard cap >= len.pointee else { return IL_ERR_BUFFER_TOO_SMALL }
            out?.initialize(repeating: 7, count: len.pointee)
            return IL_OK
        }
        #expect(output == Array(repeating: 7, count: 9))
    }

    @Test func durationsAreRoundedUpAndClamped() {
        let counts: [Int32] = [Duration.seconds(-1), .zero, .microseconds(1), .seconds(2), .seconds(Int64.max)]
            .map { $0.count(of: .milliseconds(1)) }
        #expect(counts == [0, 0, 1, 2000, .max])
    }

    @Test func everyAdapterIsDescribed() throws {
        let adapters = try GPUAdapter.all()
        #expect(try adapters.count == fetch(0) { il_adapter_count($0, $1) })
        #expect(
            adapters.allSatisfy { !$0.name.isEmpty && [.discrete, .integrated, .other, .software].contains($0.kind) })
    }

    @Test func optionsByNameOverrideAndAreChecked() async throws {
        let session = try prompted(load())
        var options = greedy(9)
        options.byName = ["max_tokens": .int(2)]
        #expect(try await session.generate(options: options).value.tokens.count == 2)
        await expectFailure(.invalidArgument, "nearest is `temperature`") {
            try session.sample(options: .init(byName: ["temprature": .float(1)]))
        }
        await expectFailure(.invalidArgument, "from 0 to 1") { try session.sample(options: .init(topP: 2)) }
        await expectFailure(.invalidArgument, "f16, f32") {
            try await cpu().loadModel(atPath: "", options: .init(kv: Kv(rawValue: "q3")))
        }
    }

    @Test func aNULIsRefusedWhereCWouldStopAtIt() async throws {
        let model = try load()
        let (runtime, session, source) = try (model.runtime, model.makeSession(), Source())
        let path = fixture("tiny-llama") + "\0more"
        let calls: [() async throws -> Any] = [
            { try await runtime.loadModel(atPath: path) },
            { try await runtime.loadSnapshot(atPath: path) },
            { try await model.loadLora(atPath: path) },
            { try await session.snapshot().save(toPath: path) },
            { try MemoryPlan(modelAtPath: path, on: .cpu) },
            { try session.say("hello", as: "user\0more") },
            { try model.tokenize("hello", options: .init(byName: ["add_special\0more": .flag(true)])) },
            { try source.addFile(named: "a\0b", data: Data()) },
            { try source.addFile(named: "a\0b", range: 0..<1, ofPath: "a") },
            { try source.addFile(named: "a", range: 0..<1, ofPath: path) },
        ]
        for call in calls {
            await expectFailure(.invalidArgument, "has a NUL", of: call)
        }
    }
}
