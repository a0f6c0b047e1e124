import Foundation
import Testing

@testable import Inlay

func llamaFiles() throws -> [String: Data] {
    let names = try FileManager.default.contentsOfDirectory(atPath: fixture("tiny-llama"))
    return try Dictionary(uniqueKeysWithValues: names.map { ($0, try contents(of: "tiny-llama/\($0)")) })
}

func source(of files: [String: Data]) throws -> Source {
    let source = try Source()
    for (name, data) in files {
        try source.addFile(named: name, data: data)
    }
    return source
}

@Suite(.timeLimit(.minutes(1))) struct SourceTests {
    struct Unreadable: Error {}

    let shard = "model-00001-of-00002.safetensors"
    let isFreed = Locked(false)

    /// tiny-llama, but for its first shard.
    func partialSource() throws -> Source {
        try source(of: llamaFiles().filter { $0.key != shard })
    }

    func lendShard(to source: Source) throws {
        let data = try contents(of: "tiny-llama/\(shard)")
        nonisolated(unsafe) let bytes = UnsafeMutableRawBufferPointer.allocate(byteCount: data.count, alignment: 1)
        bytes.copyBytes(from: data)
        try source.addFile(named: shard, bytesNoCopy: UnsafeRawBufferPointer(bytes)) {
            bytes.deallocate()
            isFreed.withLock { $0 = true }
        }
    }

    @Test func rangesAndSlicesOfDataAreRead() async throws {
        let source = try Source()
        for (name, data) in try llamaFiles() {
            if name == shard {
                let path = fixture("tiny-llama/\(name)")
                try source.addFile(named: "npc/\(name)", range: 0..<UInt64(data.count), ofPath: path)
            } else {
                try source.addFile(named: "npc/\(name)", data: (Data([1, 2, 3]) + data).dropFirst(3))
            }
        }
        let model = try await cpu().loadModel(atPath: "npc", options: .init(precision: .exact, source: source))
        try expectClose(prompted(model).logits, Gold.logits())
        #expect(try MemoryPlan(modelAtPath: "npc", on: .cpu, options: .init(source: source)).context == 1024)
    }

    @Test(arguments: [false, true])
    func aJobKeepsItsSourceAlive(byName: Bool) throws {
        func start() throws -> Job<Model> {
            let source = try partialSource()
            try lendShard(to: source)
            var options = byName ? ModelOptions(byName: ["source": .source(source)]) : ModelOptions(source: source)
            options.precision = .exact
            return try cpu(.manual).startLoadingModel(atPath: "", options: options)
        }
        func finish() throws -> Model {
            let job = try start()
            try #require(!isFreed.withLock { $0 })
            return try job.wait()
        }
        let model = try finish()
        #expect(isFreed.withLock { $0 })
        try expectClose(prompted(model).logits, Gold.logits())
    }

    @Test func memoryThatIsRefusedIsGivenBack() async throws {
        let full = try source(of: llamaFiles())
        await expectFailure(.invalidArgument, "already has") { try lendShard(to: full) }
        #expect(isFreed.withLock { $0 })
    }

    @Test func whatAReaderThrowsFailsThatLoad() async throws {
        let source = try partialSource()
        try source.addFile(named: shard, size: 1000) { _, _ in throw Unreadable() }
        let runtime = try cpu()
        let failed = await expectFailure(.io, shard) {
            try await runtime.loadModel(atPath: "", options: .init(source: source))
        }
        #expect(failed?.underlyingError is Unreadable)
        let missing = await expectFailure(.io, "elsewhere") {
            try await runtime.loadModel(atPath: "elsewhere", options: .init(source: source))
        }
        #expect(missing?.underlyingError == nil)
    }

    @Test(arguments: [Int.min, 0, .max])
    func aReadersWrongCountFailsTheLoad(count: Int) async throws {
        let source = try partialSource()
        try source.addFile(named: shard, size: 1000) { _, _ in count }
        await expectFailure(.io, shard) { try await cpu().loadModel(atPath: "", options: .init(source: source)) }
    }
}
