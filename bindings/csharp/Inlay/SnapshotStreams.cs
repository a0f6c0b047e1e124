using System;
using System.IO;
using System.Threading;
using System.Threading.Tasks;

namespace Inlay
{
    /// <summary>Copies snapshots to and from streams, through a small buffer.</summary>
    internal static class SnapshotStreams
    {
        private const int BufferBytes = 64 << 10;

        public static void Write(Snapshot snapshot, Stream stream)
        {
            var buffer = new byte[BufferBytes];
            for (long offset = 0; snapshot.ReadAt(offset, buffer) is > 0 and int count; offset += count)
            {
                stream.Write(buffer, 0, count);
            }
        }

        public static async Task WriteAsync(
            Snapshot snapshot, Task export, Stream stream, CancellationToken cancellation)
        {
            await export.ConfigureAwait(false);
            var buffer = new byte[BufferBytes];
            for (long offset = 0; snapshot.ReadAt(offset, buffer) is > 0 and int count; offset += count)
            {
                await stream.WriteAsync(buffer, 0, count, cancellation).ConfigureAwait(false);
            }
        }

        /// <summary>Each read has ended when it is awaited, so this never blocks on a task.</summary>
        public static Snapshot Read(Runtime runtime, Stream stream, long? size) =>
            Fill(runtime, stream, size, (buffer, count) => Task.FromResult(stream.Read(buffer, 0, count)))
                .GetAwaiter().GetResult();

        public static Task<Snapshot> ReadAsync(
            Runtime runtime, Stream stream, long? size, CancellationToken cancellation) =>
            Fill(runtime, stream, size, (buffer, count) => stream.ReadAsync(buffer, 0, count, cancellation));

        private static async Task<Snapshot> Fill(
            Runtime runtime, Stream stream, long? size, Func<byte[], int, Task<int>> read)
        {
            var buffer = new byte[BufferBytes];
            if (size is null && !stream.CanSeek)
            {
                // The library needs the size first.
                using var whole = new MemoryStream();
                while (await read(buffer, BufferBytes).ConfigureAwait(false) is > 0 and int count)
                {
                    whole.Write(buffer, 0, count);
                }
                whole.Position = 0;
                return Read(runtime, whole, null);
            }
            long total = size ?? stream.Length - stream.Position;
            Snapshot snapshot = Snapshot.Create(runtime, total);
            try
            {
                for (long offset = 0; offset < total;)
                {
                    int wanted = (int)Math.Min(BufferBytes, total - offset);
                    int count = await read(buffer, wanted).ConfigureAwait(false);
                    if (count <= 0 || count > wanted)
                    {
                        throw new EndOfStreamException($"The stream gave {offset} of a snapshot's {total} bytes.");
                    }
                    snapshot.WriteAt(offset, buffer, count);
                    offset += count;
                }
                return snapshot;
            }
            catch
            {
                snapshot.Dispose();
                throw;
            }
        }
    }
}
