using System;
using System.Linq;
using static Inlay.Native.NativeMethods;

namespace Inlay
{
    /// <summary>How far <see cref="Session.Verify"/> followed the guesses.</summary>
    public sealed class Verdict
    {
        internal unsafe Verdict(Job job)
        {
            // A job gives `last` only in its JSON, and .NET Standard has no parser.
            string json = job.FetchText(
                (text, capacity, length, error) => il_job_result(job.Handle, text, capacity, length, error), 256);
            Last = Number(json, "\"last\":");
            Next = Number(json, "\"next\":");
        }

        /// <summary>The index of the last token that was appended.</summary>
        public int Last { get; }

        /// <summary>The token picked to follow it. It isn't appended: pass it first in the next call.</summary>
        public int Next { get; }

        private static int Number(string json, string key) =>
            json.Skip(json.IndexOf(key, StringComparison.Ordinal) + key.Length)
                .TakeWhile(char.IsDigit)
                .Aggregate(0, (number, digit) => 10 * number + (digit - '0'));
    }
}
