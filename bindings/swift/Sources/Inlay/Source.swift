internal import CInlay
import Foundation

/// Named files that stand in for the file system, so that a model inside an archive needs no copy on the disk.
///
/// Names are paths such as "npc/config.json". Give the source as the option `source`, and the call's path then names a
/// file or a folder in it, or "" all of it. A job keeps its source alive.
public final class Source: Sendable {
    /// Copies a file's bytes from `offset` on into `buffer`, and returns how many: at least one.
    public typealias Reader = @Sendable (_ offset: UInt64, _ buffer: UnsafeMutableRawBufferPointer) throws -> Int

    let handle: il_source
    /// What the library borrows.
    private let borrowed = Locked<[any AnyObject & Sendable]>([])
    fileprivate let failures = Locked(Failures())

    /// Makes a source with no files. It belongs to no runtime.
    public init() throws {
        try Library.requireCompatible()
        handle = try fetch(il_source()) { il_source_create($0, $1) }
    }

    deinit { il_source_release(handle, nil) }

    /// Adds a file that is a range of the bytes of a file on the disk.
    public func addFile(named name: String, range: Range<UInt64>, ofPath path: String) throws {
        let (name, path) = try (name.withoutNUL("name"), path.withoutNUL("path"))
        try check { il_source_add_range(handle, name, path, range.lowerBound, range.upperBound - range.lowerBound, $0) }
    }

    /// Adds a file that is in memory, without a copy.
    public func addFile(named name: String, data: Data) throws {
        // The address of a `Data`'s bytes holds only within a closure, so it can't be lent.
        try addFile(named: name, size: UInt64(data.count)) { offset, buffer in
            data.dropFirst(Int(offset)).prefix(buffer.count).copyBytes(to: buffer)
        }
    }

    /// Adds a file in memory that you manage. The bytes must stay as they are until `deallocator` is called, which is
    /// when the source and its jobs are gone, or at once if this throws.
    public func addFile(
        named name: String, bytesNoCopy bytes: UnsafeRawBufferPointer, deallocator: @escaping @Sendable () -> Void
    ) throws {
        try add(name, borrowing: Deallocation(deallocator)) {
            il_source_add_memory(handle, $0, bytes.baseAddress, bytes.count, $1)
        }
    }

    /// Adds a file of `size` bytes that `reader` gives, at most 1 MiB at a time and not in order.
    ///
    /// It is called on any thread, but never at the same time as another reader of this source, and must not use this
    /// package. What it throws fails the load with ``Status/io``, and becomes ``InlayError/underlyingError``.
    public func addFile(named name: String, size: UInt64, reader: @escaping Reader) throws {
        let callback = Callback(reader, failures: failures)
        let read: il_reader = { user, offset, buffer, size in
            guard let user else { return -1 }
            return Unmanaged<Callback>.fromOpaque(user).takeUnretainedValue()(offset, .init(start: buffer, count: size))
        }
        try add(name, borrowing: callback) {
            il_source_add_reader(handle, $0, size, read, Unmanaged.passUnretained(callback).toOpaque(), $1)
        }
    }

    private func add(
        _ name: String, borrowing object: any AnyObject & Sendable, call: (String, Out<il_error>) -> il_status
    ) throws {
        try check { call(try name.withoutNUL("name"), $0) }
        borrowed.withLock { $0.append(object) }
    }
}

/// What the readers of a source have thrown.
private struct Failures {
    var count = 0
    var last: (any Error)?
}

private final class Callback: Sendable {
    private let reader: Source.Reader
    private let failures: Locked<Failures>

    init(_ reader: @escaping Source.Reader, failures: Locked<Failures>) {
        self.reader = reader
        self.failures = failures
    }

    func callAsFunction(_ offset: UInt64, _ buffer: UnsafeMutableRawBufferPointer) -> Int64 {
        do {
            return Int64(try reader(offset, buffer))
        } catch {
            failures.withLock { $0 = Failures(count: $0.count + 1, last: error) }
            return -1
        }
    }
}

private final class Deallocation: Sendable {
    private let deallocator: @Sendable () -> Void

    init(_ deallocator: @escaping @Sendable () -> Void) {
        self.deallocator = deallocator
    }

    deinit { deallocator() }
}

/// Keeps the sources that a call or a job was given alive.
struct Loan: Sendable {
    private let sources: [(source: Source, earlierFailures: Int)]

    init(_ options: some Options) {
        sources = options.values.values.compactMap { $0.object as? Source }.map { source in
            (source, source.failures.withLock { $0.count })
        }
    }

    /// Adds to a failure of reading what a reader has thrown since the loan began.
    func explainingErrors<Value>(_ body: () throws -> Value) throws -> Value {
        do {
            return try body()
        } catch var error as InlayError where error.status == .io {
            for (source, earlierFailures) in sources {
                source.failures.withLock { if $0.count > earlierFailures { error.underlyingError = $0.last } }
            }
            throw error
        }
    }
}
