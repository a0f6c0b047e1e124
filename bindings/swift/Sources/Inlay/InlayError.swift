internal import CInlay
import Foundation

/// Why a call failed.
public struct InlayError: LocalizedError, CustomStringConvertible {
    /// The sort of failure, for a program to act on.
    public let status: Status
    /// The cause and the cure, for people.
    public let message: String
    /// What a reader of a ``Source`` threw, if that is the cause.
    public internal(set) var underlyingError: (any Error)?

    init(_ status: Status, _ message: String) {
        self.status = status
        self.message = message
    }

    /// The status's name and the message.
    public var description: String { "\(status): \(message)" }

    /// The message.
    public var errorDescription: String? { message }
}

/// A sort of failure. Later versions may add more. It can be a pattern: `catch Status.contextFull`.
public struct Status: RawRepresentable, Hashable, Sendable, CustomStringConvertible {
    /// The value of the C constant.
    public let rawValue: Int32

    /// Takes any value, for a library that is newer than this package.
    public init(rawValue: Int32) { self.rawValue = rawValue }

    /// The name of the C constant, such as "IL_ERR_BUSY".
    public var description: String { String(cString: il_status_name(rawValue)) }

    /// Whether the error is an ``InlayError`` with this status.
    public static func ~= (status: Status, error: any Error) -> Bool {
        (error as? InlayError)?.status == status
    }

    static let ok = Self(rawValue: IL_OK)
    static let bufferTooSmall = Self(rawValue: IL_ERR_BUFFER_TOO_SMALL)

    /// An argument or an option is wrong.
    public static let invalidArgument = Self(rawValue: IL_ERR_INVALID_ARGUMENT)
    /// The object's runtime was closed.
    public static let invalidHandle = Self(rawValue: IL_ERR_INVALID_HANDLE)
    /// A file can't be read or written.
    public static let io = Self(rawValue: IL_ERR_IO)
    /// A model's files are damaged or contradict each other.
    public static let badModel = Self(rawValue: IL_ERR_BAD_MODEL)
    /// The input is valid, but this library can't run it.
    public static let unsupported = Self(rawValue: IL_ERR_UNSUPPORTED)
    /// Host or device memory ran out.
    public static let outOfMemory = Self(rawValue: IL_ERR_OUT_OF_MEMORY)
    /// There is no room for the tokens.
    public static let contextFull = Self(rawValue: IL_ERR_CONTEXT_FULL)
    /// The session is running another job, or the job has not ended.
    public static let busy = Self(rawValue: IL_ERR_BUSY)
    /// The job was cancelled. A task that is cancelled gets `CancellationError` instead.
    public static let cancelled = Self(rawValue: IL_ERR_CANCELLED)
    /// No GPU adapter fits the request.
    public static let noDevice = Self(rawValue: IL_ERR_NO_DEVICE)
    /// The GPU stopped working. A session's tokens can still be read.
    public static let deviceLost = Self(rawValue: IL_ERR_DEVICE_LOST)
    /// A snapshot is damaged.
    public static let badSnapshot = Self(rawValue: IL_ERR_BAD_SNAPSHOT)
    /// A snapshot or an adapter belongs to another model, or a draft model has another tokenizer.
    public static let wrongModel = Self(rawValue: IL_ERR_WRONG_MODEL)
    /// A bug in the library.
    public static let internalError = Self(rawValue: IL_ERR_INTERNAL)
}
