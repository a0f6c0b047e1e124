using Inlay.Native;

namespace Inlay
{
    /// <summary>What a model would take on one back end. It leaves out the tokenizer.</summary>
    public sealed class Plan
    {
        private readonly il_plan plan;

        internal Plan(il_plan plan) => this.plan = plan;

        /// <summary>The tokens that <see cref="SessionBytes"/> is for.</summary>
        public int Context => plan.context;

        /// <summary>The tokens that sliding-window layers see, or 0 if there are none.</summary>
        public int Window => plan.window;

        /// <summary>Taken at load.</summary>
        public long WeightBytes => (long)plan.weight_bytes;

        /// <summary>Taken at load too, and shared by all sessions.</summary>
        public long ActivationBytes => (long)plan.activation_bytes;

        /// <summary>The keys and values that a session keeps for good.</summary>
        public long KvBytesPerToken => (long)plan.kv_bytes_per_token;

        /// <summary>Those that it keeps only within the window.</summary>
        public long WindowBytesPerToken => (long)plan.window_bytes_per_token;

        /// <summary>One copy of the recurrent state.</summary>
        public long StateBytes => (long)plan.state_bytes;

        /// <summary>The most that one session of <see cref="Context"/> tokens holds while it runs.</summary>
        public long SessionBytes => (long)plan.session_bytes;
    }
}
