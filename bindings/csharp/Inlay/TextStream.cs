using System.Text;

namespace Inlay
{
    /// <summary>
    /// One of a job's streams of text. It keeps what it has taken, so it can look ahead and give the whole.
    /// </summary>
    internal sealed class TextStream
    {
        private readonly StringBuilder text = new();
        private readonly Job job;
        private readonly Filler<byte> read;
        private int taken;

        public TextStream(Job job, Filler<byte> read)
        {
            this.job = job;
            this.read = read;
        }

        /// <summary>The length of all that has come.</summary>
        public int Length
        {
            get
            {
                lock (text)
                {
                    return Pull().Length;
                }
            }
        }

        public string Whole()
        {
            lock (text)
            {
                return Pull().ToString();
            }
        }

        public string TakeNew()
        {
            lock (text)
            {
                int start = taken;
                taken = Pull().Length;
                return taken == start ? "" : text.ToString(start, taken - start);
            }
        }

        private StringBuilder Pull() => text.Append(job.DrainText(read));
    }
}
