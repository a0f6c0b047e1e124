// The conventions of the C interface: errors, outputs, buffers, streams and text.

internal import CInlay

typealias Out<Value> = UnsafeMutablePointer<Value>

/// The `out, cap, len, error` that a C function ends with.
typealias Fill<Element> = (Out<Element>?, Int, Out<Int>, Out<il_error>) throws -> il_status

/// Makes a call, and throws its error.
func check(_ call: (Out<il_error>) throws -> il_status) throws {
    var error = il_error()
    let status = Status(rawValue: try call(&error))
    guard status == .ok else { throw InlayError(status, withUnsafeBytes(of: &error.message, String.init(field:))) }
}

/// Makes a call that has one output.
func fetch<Value>(_ initial: Value, _ call: (Out<Value>, Out<il_error>) throws -> il_status) throws -> Value {
    var value = initial
    try check { try call(&value, $0) }
    return value
}

/// Makes a call that fills a buffer, with a larger one for as long as the output outgrows it.
func fetchArray<Element: BitwiseCopyable>(expecting count: Int = 256, _ fill: Fill<Element>) throws -> [Element] {
    var needed = count
    while true {
        let capacity = max(needed, 1)
        do {
            return try Array(unsafeUninitializedCapacity: capacity) { buffer, filled in
                try check { try fill(buffer.baseAddress, capacity, &needed, $0) }
                filled = needed
            }
        } catch let error as InlayError where error.status == .bufferTooSmall && needed > capacity {
            continue
        }
    }
}

/// Takes all that a stream holds.
func drain<Element: BitwiseCopyable>(_ read: Fill<Element>) throws -> [Element] {
    var all: [Element] = []
    while case let piece = try fetchArray(expecting: 4096, read), !piece.isEmpty {
        all += piece
    }
    return all
}

/// Lends texts as C's arrays of pointers and of lengths.
func withTexts<Value>(_ texts: [String], _ body: ([UnsafePointer<CChar>?], [Int]) throws -> Value) rethrows -> Value {
    let lengths = texts.map(\.utf8.count)
    return try texts.joined().withCString { joined in
        var next = joined
        let starts: [UnsafePointer<CChar>?] = lengths.map { length in
            defer { next += length }
            return next
        }
        return try body(starts, lengths)
    }
}

/// The `struct_size` of an output struct.
func structSize<Struct>(_: Struct.Type) -> UInt32 {
    UInt32(MemoryLayout<Struct>.size)
}

extension String {
    /// Keeps any NUL.
    init(characters: [CChar]) {
        self = characters.withUnsafeBytes { String(decoding: $0, as: UTF8.self) }
    }

    /// Reads a struct's array of characters, up to its NUL.
    init(field: UnsafeRawBufferPointer) {
        self.init(decoding: field.prefix { $0 != 0 }, as: UTF8.self)
    }

    /// For an argument that C would cut short at a NUL.
    func withoutNUL(_ what: String) throws -> String {
        guard !utf8.contains(0) else { throw InlayError(.invalidArgument, "the \(what) \(debugDescription) has a NUL") }
        return self
    }
}

extension Duration {
    /// Rounds up to whole units, and stays between 0 and the most that `Count` holds.
    func count<Count: FixedWidthInteger>(of unit: Duration) -> Count {
        Count(exactly: Swift.max(0, self / unit).rounded(.up)) ?? .max
    }
}
