using Inlay.Native;
using static Inlay.Native.NativeMethods;

namespace Inlay
{
    /// <summary>The model's call of a tool. Answer it with a <see cref="Message"/> whose role is "tool".</summary>
    public sealed unsafe class ToolCall
    {
        private readonly Job job;
        private readonly nuint index;

        private ToolCall(Job job, nuint index)
        {
            this.job = job;
            this.index = index;
            Name = job.FetchText((text, capacity, length, error) =>
                il_job_tool_name(job.Handle, index, text, capacity, length, error));
            ArgumentsJson = GetArgument("") ?? "{}";
        }

        /// <summary>The tool.</summary>
        public string Name { get; }

        /// <summary>All the arguments, as a JSON object.</summary>
        public string ArgumentsJson { get; }

        /// <summary>
        /// Gives a string argument as its own text, any other as JSON, and null for one that the call lacks. The name
        /// may also be a JSON Pointer such as "/target/x". Call it before the generation is disposed.
        /// </summary>
        public string? GetArgument(string name)
        {
            byte[] key = Utf8.Name(name, nameof(name));
            bool isFound = false;
            string value = job.FetchText((text, capacity, length, error) =>
            {
                fixed (byte* start = key)
                {
                    int found = 0;
                    int status = il_job_tool_argument(job.Handle, index, start, text, capacity, length, &found, error);
                    isFound = found != 0;
                    return status;
                }
            });
            return isFound ? value : null;
        }

        internal static ToolCall[] ReadAll(Job job)
        {
            il_error error;
            nuint count;
            job.Check(il_job_tool_call_count(job.Handle, &count, &error), &error);
            var calls = new ToolCall[count];
            for (nuint index = 0; index < count; index++)
            {
                calls[index] = new ToolCall(job, index);
            }
            return calls;
        }
    }
}
