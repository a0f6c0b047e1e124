internal import CInlay

/// The value of an option that is set by its name. Options take it in `byName`.
public struct OptionValue: Sendable {
    private let set: @Sendable (il_options, String) throws -> Void
    /// What the value refers to, which must outlive its use.
    var object: (any AnyObject & Sendable)?

    private init(set: @escaping @Sendable (il_options, String) throws -> Void) {
        self.set = set
    }

    private static func handle(_ id: UInt64, of object: (any AnyObject & Sendable)?) -> Self {
        var value = Self { options, key in try check { il_options_set_handle(options, key, id, $0) } }
        value.object = object
        return value
    }

    /// An integer.
    public static func int(_ value: Int) -> Self {
        Self { options, key in try check { il_options_set_int(options, key, Int64(value), $0) } }
    }

    /// A flag.
    public static func flag(_ value: Bool) -> Self { .int(value ? 1 : 0) }

    /// A float.
    public static func float(_ value: Double) -> Self {
        Self { options, key in try check { il_options_set_float(options, key, value, $0) } }
    }

    /// A text, or a choice by its name.
    public static func text(_ value: String) -> Self {
        Self { options, key in try check { il_options_set_text(options, key, value, value.utf8.count, $0) } }
    }

    /// A list of texts.
    public static func list(_ values: [String]) -> Self {
        Self { options, key in
            if values.isEmpty {
                try check { il_options_set_json(options, key, "[]", 2, $0) }
            }
            for value in values {
                try check { il_options_add_text(options, key, value, value.utf8.count, $0) }
            }
        }
    }

    /// A JSON document.
    public static func json(_ value: JSON) -> Self {
        Self { options, key in try check { il_options_set_json(options, key, value.text, value.text.utf8.count, $0) } }
    }

    /// A source of files.
    public static func source(_ value: Source) -> Self { .handle(value.handle.id, of: value) }

    /// A LoRA adapter.
    public static func lora(_ value: Lora) -> Self { .handle(value.handle.id, of: value) }

    /// A model, as for `draft_model`.
    public static func model(_ value: Model) -> Self { .handle(value.handle.id, of: value) }

    /// No object, as for a fork that drops its parent's `lora`.
    public static let noObject = handle(0, of: nil)

    fileprivate func store(in options: il_options, as key: String) throws {
        try set(options, key.withoutNUL("key"))
    }
}

/// What the generated sets of options have in common.
protocol Options: Sendable {
    var properties: [String: OptionValue] { get }
    var byName: [String: OptionValue] { get }
}

extension Options {
    var values: [String: OptionValue] { properties.merging(byName) { _, named in named } }

    /// Gives the options to a call of the library.
    func lend<Value>(to body: (il_options) throws -> Value) throws -> Value {
        let handle = try fetch(il_options()) { il_options_create($0, $1) }
        defer { withExtendedLifetime(self) { _ = il_options_release(handle, nil) } }
        for (key, value) in values {
            try value.store(in: handle, as: key)
        }
        return try body(handle)
    }

    /// Makes a call that takes the options and has one output.
    func get<Value>(_ initial: Value, _ call: (il_options, Out<Value>, Out<il_error>) throws -> il_status) throws
        -> Value
    {
        try lend { options in try fetch(initial) { try call(options, $0, $1) } }
    }
}
