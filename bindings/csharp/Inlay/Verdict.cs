using Inlay.Native;
using static Inlay.Native.NativeMethods;

namespace Inlay
{
    /// <summary>How far <see cref="Session.Verify"/> followed the guesses.</summary>
    public sealed class Verdict
    {
        internal unsafe Verdict(Job job)
        {
            il_error error;
            nuint last;
            int next;
            job.Check(il_job_verdict(job.Handle, &last, &next, &error), &error);
            (Last, Next) = ((int)last, next);
        }

        /// <summary>The index of the last token that was appended.</summary>
        public int Last { get; }

        /// <summary>The token picked to follow it. It isn't appended: pass it first in the next call.</summary>
        public int Next { get; }
    }
}
