internal import CInlay

/// The native library that the program runs with.
public enum Library {
    /// Its version, such as "0.1.0".
    public static var version: String { String(cString: il_version()) }

    /// Every call that needs no other object begins with this.
    static func requireCompatible(_ abiVersion: UInt32 = il_abi_version()) throws {
        guard abiVersion >= IL_ABI_VERSION else {
            let versions = "has ABI version \(abiVersion), but this program needs \(IL_ABI_VERSION) or later"
            throw InlayError(.unsupported, "the inlay library \(version) \(versions): install a newer one")
        }
    }
}

/// A GPU that the machine has.
public struct GPUAdapter: Hashable, Sendable {
    /// A sort of device. Later versions may add more.
    public struct Kind: RawRepresentable, Hashable, Sendable {
        /// The value of the C constant.
        public let rawValue: Int32

        /// Takes any value, for a library that is newer than this package.
        public init(rawValue: Int32) { self.rawValue = rawValue }

        /// A GPU with its own memory.
        public static let discrete = Self(rawValue: IL_ADAPTER_DISCRETE)
        /// A GPU that shares the CPU's memory.
        public static let integrated = Self(rawValue: IL_ADAPTER_INTEGRATED)
        /// A virtual GPU, or one of an unknown sort.
        public static let other = Self(rawValue: IL_ADAPTER_OTHER)
        /// A driver that runs on the CPU. ``Backend/auto`` never takes one.
        public static let software = Self(rawValue: IL_ADAPTER_SOFTWARE)
    }

    /// Its name and graphics API. ``RuntimeOptions/adapter`` takes any part of it.
    public let name: String
    /// What sort of device it is.
    public let kind: Kind

    /// Lists the adapters, best first. There may be none. It blocks while the graphics drivers load.
    public static func all() throws -> [GPUAdapter] {
        try Library.requireCompatible()
        return try (0..<fetch(0) { il_adapter_count($0, $1) }).map { index in
            var info = il_adapter_info()
            info.struct_size = structSize(il_adapter_info.self)
            try check { il_adapter_describe(index, &info, $0) }
            return Self(name: withUnsafeBytes(of: &info.name, String.init(field:)), kind: Kind(rawValue: info.kind))
        }
    }
}

extension Backend {
    private static let codes: [Backend: il_backend] = [.cpu: IL_BACKEND_CPU, .gpu: IL_BACKEND_GPU]

    init(code: il_backend) {
        self = Self.codes.first { $0.value == code }?.key ?? Self(rawValue: String(code))
    }

    var code: il_backend {
        get throws {
            guard let code = Self.codes[self] ?? il_backend(rawValue) else {
                throw InlayError(.invalidArgument, "`\(rawValue)` is not one back end: pass cpu or gpu")
            }
            return code
        }
    }
}
