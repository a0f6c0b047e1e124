using System;
using System.IO;
using System.Runtime.InteropServices;
using static Inlay.Native.NativeMethods;

namespace Inlay
{
    /// <summary>A part of a stream, as the library reads it.</summary>
    internal sealed unsafe class StreamFile
    {
        /// <summary>Static, because the library holds a pointer to it, which the collector doesn't see.</summary>
        public static readonly il_source_add_reader_reader_delegate Reader = Read;

        /// <summary>Small enough to stay off the heap of large objects.</summary>
        private const int MaxReadBytes = 64 << 10;

        private readonly Stream stream;
        private readonly long start;
        private readonly Loan loan;
        private readonly byte[] buffer;

        public StreamFile(Stream stream, long start, long size, Loan loan)
        {
            this.stream = stream;
            this.start = start;
            this.loan = loan;
            buffer = new byte[Math.Min(size, MaxReadBytes)];
        }

        [MonoPInvokeCallback(typeof(il_source_add_reader_reader_delegate))]
        private static long Read(void* user, ulong offset, void* destination, nuint size)
        {
            var file = (StreamFile)GCHandle.FromIntPtr((IntPtr)user).Target!;
            try
            {
                int wanted = (int)Math.Min(size, (ulong)file.buffer.Length);
                file.stream.Position = checked(file.start + (long)offset);
                int count = file.stream.Read(file.buffer, 0, wanted);
                if (count > 0 && count <= wanted)
                {
                    Marshal.Copy(file.buffer, 0, (IntPtr)destination, count);
                }
                return count <= wanted ? count : -1;
            }
            catch (Exception cause)
            {
                file.loan.NoteFailure(cause);
                return -1;
            }
        }

        /// <summary>IL2CPP and Mono's AOT compiler go by the name, so this needs no reference to Unity.</summary>
        [AttributeUsage(AttributeTargets.Method)]
        private sealed class MonoPInvokeCallbackAttribute : Attribute
        {
            public MonoPInvokeCallbackAttribute(Type type) => Type = type;

            public Type Type { get; }
        }
    }
}
