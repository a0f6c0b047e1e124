using System;
using System.Collections.Generic;
using System.Runtime.InteropServices;
using System.Threading;
using static Inlay.Native.NativeMethods;

namespace Inlay
{
    /// <summary>
    /// The memory and the readers that a source has lent to the library. They stay where they are until the source,
    /// and each call and job that was given it, has let go.
    /// </summary>
    internal sealed class Loan
    {
        private readonly List<GCHandle> handles = new();
        private int holders = 1;
        private Exception? failure;

        public bool HasReaders { get; set; }

        public Loan Retain()
        {
            lock (handles)
            {
                holders = holders > 0 ? holders + 1 : throw new ObjectDisposedException(nameof(Source));
                return this;
            }
        }

        public void Release()
        {
            lock (handles)
            {
                if (--holders == 0)
                {
                    handles.ForEach(handle => handle.Free());
                    handles.Clear();
                }
            }
        }

        /// <summary>Takes over a handle. The caller must be a holder.</summary>
        public void Keep(GCHandle handle)
        {
            lock (handles)
            {
                handles.Add(handle);
            }
        }

        /// <summary>Remembers what a reader threw, which can't cross the library.</summary>
        public void NoteFailure(Exception cause) => Volatile.Write(ref failure, cause);

        /// <summary>What a reader threw, if that can be the cause of this status.</summary>
        public Exception? TakeFailure(int status) =>
            status == IL_ERR_IO ? Interlocked.Exchange(ref failure, null) : null;
    }
}
