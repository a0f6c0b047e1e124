internal import CInlay

/// What a model would take on one back end. It leaves out the tokenizer.
public struct MemoryPlan: Hashable, Sendable {
    /// The tokens that ``sessionBytes`` is for.
    public let context: Int
    /// The tokens that sliding-window layers see, or 0 if there are none.
    public let window: Int
    /// Taken at load.
    public let weightBytes: Int
    /// Taken at load too, and shared by all sessions.
    public let activationBytes: Int
    /// The keys and values that a session keeps for good.
    public let kvBytesPerToken: Int
    /// Those that it keeps only within the window.
    public let windowBytesPerToken: Int
    /// One copy of the recurrent state.
    public let stateBytes: Int
    /// The most that one session of ``context`` tokens holds while it runs.
    public let sessionBytes: Int

    /// Reads a model's config and the headers of its weights, on this thread. The back end is the CPU or the GPU.
    public init(modelAtPath path: String, on backend: Backend, options: PlanOptions = .init()) throws {
        try Library.requireCompatible()
        var blank = il_plan()
        blank.struct_size = structSize(il_plan.self)
        let plan = try Loan(options).explainingErrors {
            try options.get(blank) { try il_model_plan(path.withoutNUL("path"), backend.code, $0, $1, $2) }
        }
        context = Int(plan.context)
        window = Int(plan.window)
        // A config may claim any size.
        weightBytes = Int(clamping: plan.weight_bytes)
        activationBytes = Int(clamping: plan.activation_bytes)
        kvBytesPerToken = Int(clamping: plan.kv_bytes_per_token)
        windowBytesPerToken = Int(clamping: plan.window_bytes_per_token)
        stateBytes = Int(clamping: plan.state_bytes)
        sessionBytes = Int(clamping: plan.session_bytes)
    }
}
