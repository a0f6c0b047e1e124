using System;
using System.IO;
using System.Linq;
using System.Threading.Tasks;
using Inlay.Native;
using static Inlay.Tests.Fixtures;

namespace Inlay.Tests
{
    internal static class SessionTests
    {
        public static void DecodingMatchesTheReference()
        {
            using Session session = Shared.Model.CreateSession();
            session.Decode(Prompt, new() { Trace = true });
            Assert.Same(Prompt, session.GetTokens());
            Assert.Close(Logits, session.GetLogits());
            Assert.Close(Gold["last_hidden"].Floats, session.GetHidden());
            Assert.Equal(Gold["prefill_argmax"].Int, session.Sample(new() { Temperature = 0 }));
            double norm = Math.Sqrt(session.GetTrace().Take(Shared.Model.Info.HiddenSize).Sum(x => x * x));
            Assert.Close(new[] { Gold["layer_hidden"].Items[0]["norm"].Float }, new[] { (float)norm });
        }

        public static async Task EmbeddedRowsActAsTheirTokens()
        {
            using Session session = Shared.Model.CreateSession();
            session.DecodeEmbeddings(Shared.Model.GetTokenEmbeddings(Prompt.Take(5).ToArray()));
            await session.DecodeEmbeddingsAsync(Shared.Model.GetTokenEmbeddings(Prompt.Skip(5).ToArray()));
            Assert.Close(Logits, session.GetLogits());
            Assert.Same(Prompt.Select(_ => -1), session.GetTokens());
            Assert.Throws<ArgumentException>(() => session.DecodeEmbeddings(new float[97]));
            Assert.Fails(Status.InvalidArgument, "", () => session.Decode(Array.Empty<int>()));
        }

        public static async Task AForkRewindsByItself()
        {
            using Session session = Shared.Model.Prompted();
            await session.DecodeAsync(Continuation);
            using Session fork = session.Fork();
            await fork.RewindAsync(Prompt.Length, new() { Priority = 1 });
            Assert.Close(Logits, fork.GetLogits());
            fork.Rewind(0);
            Assert.Equal(0, fork.GetTokens().Length);
            Assert.Same(Prompt.Concat(Continuation), session.GetTokens());
            Assert.Throws<ArgumentOutOfRangeException>(() => fork.Rewind(-1));
            Assert.Fails(Status.ContextFull, "", () => session.Fork(new() { Context = 4 }));
        }

        public static unsafe void AnOutputThatChangesItsSizeIsReadAgain()
        {
            using Session session = Shared.Model.Prompted();
            int calls = 0;
            int[] tokens = session.Fetch<int>((items, capacity, length, error) =>
            {
                if (++calls == 2)
                {
                    session.Decode(Continuation);
                }
                else if (calls == 3)
                {
                    session.Rewind(7);
                }
                return NativeMethods.il_session_tokens(new() { id = session.Id }, items, capacity, length, error);
            });
            Assert.Equal(3, calls);
            Assert.Same(Prompt.Take(7), tokens);
        }

        public static async Task ASnapshotGoesThroughAFile()
        {
            string path = Scratch("säve.bin");
            using Snapshot snapshot = PromptedSnapshot(SnapshotKind.Full);
            snapshot.Save(path);
            Assert.Equal(snapshot.Size, new FileInfo(path).Length);
            await AssertRestores(await Shared.Runtime.LoadSnapshotAsync(path));
            File.Delete(path);
            Assert.Fails(Status.Io, path, () => Shared.Runtime.LoadSnapshot(path));
            await snapshot.SaveAsync(path);
            await AssertRestores(Shared.Runtime.LoadSnapshot(path));
        }

        public static async Task ASnapshotGoesThroughBytesAndStreams()
        {
            foreach (SnapshotKind kind in new[] { SnapshotKind.Full, SnapshotKind.Compact })
            {
                using Snapshot snapshot = PromptedSnapshot(kind);
                byte[] bytes = await snapshot.ToArrayAsync();
                Assert.Equal(kind == SnapshotKind.Full, bytes.Length > 64 << 10);
                Assert.That(bytes.SequenceEqual(snapshot.ToArray()));
                await AssertRestores(Shared.Runtime.ReadSnapshot(bytes));
                await AssertRestores(Shared.Runtime.ReadSnapshot(new TrickleStream(bytes) { IsSeekable = false }));

                var twice = new MemoryStream();
                snapshot.WriteTo(twice);
                await snapshot.WriteToAsync(twice);
                twice = new TrickleStream(twice.ToArray());
                await AssertRestores(await Shared.Runtime.ReadSnapshotAsync(twice, snapshot.Size));
                await AssertRestores(Shared.Runtime.ReadSnapshot(twice));
            }
        }

        public static void ADamagedSnapshotChangesNothing()
        {
            using Session session = Shared.Model.Prompted();
            using Snapshot snapshot = session.TakeSnapshot();
            byte[] bytes = snapshot.ToArray();
            Assert.Throws<EndOfStreamException>(Shared.Runtime.ReadSnapshotAsync(new MemoryStream(bytes), 1 << 20));
            bytes[bytes.Length / 2] ^= 1;
            using Snapshot damaged = Shared.Runtime.ReadSnapshot(bytes);
            Assert.Fails(Status.BadSnapshot, "", () => session.Restore(damaged));
            Assert.Close(Logits, session.GetLogits());
            session.Rewind(3);
            session.Restore(snapshot);
            Assert.Same(Prompt, session.GetTokens());
        }

        private static Snapshot PromptedSnapshot(SnapshotKind kind)
        {
            using Session session = Shared.Model.Prompted();
            session.Decode(Continuation);
            return session.TakeSnapshot(new() { Kind = kind });
        }

        private static async Task AssertRestores(Snapshot snapshot)
        {
            using Session session = Shared.Model.CreateSession(new() { PrefixCache = false });
            await session.RestoreAsync(snapshot);
            snapshot.Dispose();
            Assert.Same(Prompt.Concat(Continuation), session.GetTokens());
            session.Rewind(Prompt.Length);
            Assert.Close(Logits, session.GetLogits());
        }
    }
}
