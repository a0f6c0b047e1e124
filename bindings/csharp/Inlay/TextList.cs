using System.Collections.Generic;
using System.IO;
using Inlay.Native;

namespace Inlay
{
    /// <summary>Many texts as the library takes them: a pointer and a length for each.</summary>
    internal static unsafe class TextList
    {
        public delegate int Starter(
            byte** starts, nuint* lengths, nuint count, il_options options, il_job* job, il_error* error);

        /// <summary>
        /// Gives the starter that calls <paramref name="start"/> with these texts, in one pinned block.
        /// </summary>
        public static JobStarter With(IEnumerable<string> texts, string parameter, Starter start)
        {
            var block = new MemoryStream();
            var sizes = new List<nuint>();
            foreach (string text in Argument.NotNull(texts, parameter))
            {
                byte[] bytes = Utf8.Text(text, parameter);
                block.Write(bytes, 0, bytes.Length);
                sizes.Add((nuint)bytes.Length);
            }
            return Job.With(block.GetBuffer(), (next, options, job, error) =>
            {
                fixed (byte** starts = new byte*[sizes.Count])
                fixed (nuint* lengths = sizes.ToArray())
                {
                    for (int index = 0; index < sizes.Count; next += lengths[index++])
                    {
                        starts[index] = next;
                    }
                    return start(starts, lengths, (nuint)sizes.Count, options, job, error);
                }
            });
        }
    }
}
