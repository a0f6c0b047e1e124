using System.Collections.Generic;
using System.Diagnostics;
using System.Threading;
using Inlay.Native;
using static Inlay.Native.NativeMethods;

namespace Inlay
{
    /// <summary>
    /// Resumes what waits for one runtime's jobs: under background drive from a thread that hands each to the pool, and
    /// under manual drive from <see cref="ResumeDue"/>. Only its waiters refer to the runtime, so an idle watcher
    /// doesn't keep that from being collected.
    /// </summary>
    internal sealed class Watcher
    {
        public const string ThreadName = "inlay watcher";

        /// <summary>How long the thread outlives its last waiter, so that a stream of awaits shares it.</summary>
        private const int LingerMilliseconds = 500;

        private readonly List<IWaiter> waiters = new();
        private readonly il_runtime runtime;
        private bool hasThread;

        public Watcher(il_runtime runtime, bool isManual)
        {
            this.runtime = runtime;
            IsManual = isManual;
        }

        public bool IsManual { get; }

        public bool HasThread => Volatile.Read(ref hasThread);

        /// <summary>Resumes the waiter once, when it is due. Returns false instead if it is due now.</summary>
        public bool TryAdd(IWaiter waiter)
        {
            // Under the lock, news either shows here or makes the thread look after the waiter was added.
            lock (waiters)
            {
                if (waiter.IsDue())
                {
                    return false;
                }
                if (!IsManual && !hasThread)
                {
                    new Thread(Watch) { IsBackground = true, Name = ThreadName }.Start();
                    hasThread = true;
                }
                waiters.Add(waiter);
                return true;
            }
        }

        /// <summary>Under manual drive, resumes on this thread those that are due. Returns whether any was.</summary>
        public bool ResumeDue()
        {
            List<IWaiter>? due = IsManual ? TakeDue() : null;
            due?.ForEach(static waiter => waiter.Resume());
            return due != null;
        }

        private List<IWaiter>? TakeDue()
        {
            List<IWaiter>? due = null;
            lock (waiters)
            {
                int kept = 0;
                for (int index = 0; index < waiters.Count; index++)
                {
                    if (waiters[index].IsDue())
                    {
                        (due ??= new List<IWaiter>()).Add(waiters[index]);
                    }
                    else
                    {
                        waiters[kept++] = waiters[index];
                    }
                }
                waiters.RemoveRange(kept, waiters.Count - kept);
            }
            return due;
        }

        private unsafe void Watch()
        {
            ulong seen = 0;
            var idle = Stopwatch.StartNew();
            while (true)
            {
                // Once the runtime is released this fails at once, and every waiter is due.
                bool isReleased = il_runtime_watch(runtime, LingerMilliseconds, &seen, null) != IL_OK;
                lock (waiters)
                {
                    if (waiters.Count > 0)
                    {
                        idle.Restart();
                    }
                    else if (isReleased || idle.ElapsedMilliseconds >= LingerMilliseconds)
                    {
                        hasThread = false;
                        return;
                    }
                }
                HandOverDue();
            }
        }

        /// <summary>A method of its own, so that the sleeping thread's frame holds no waiter.</summary>
        private void HandOverDue() => TakeDue()?.ForEach(static due =>
            ThreadPool.UnsafeQueueUserWorkItem(static waiter => ((IWaiter)waiter!).Resume(), due));
    }
}
