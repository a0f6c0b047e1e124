using System;
using System.IO;
using System.Linq;
using Inlay.Unity;
using static Inlay.Tests.Fixtures;

namespace Inlay.Tests
{
    internal static class StreamingAssetTests
    {
        internal static string Jar(string archive) => $"jar:file://{Scratch(archive)}!/assets";

        public static void AModelLoadsFromInsideEachKindOfArchive()
        {
            foreach (string archive in new[] { "base.apk", "far.obb", "wide.obb" })
            {
                foreach (string path in new[] { "npc", "npc/", "llama.gguf" })
                {
                    using StreamingAsset asset = StreamingAsset.Open(Jar(archive), path);
                    var options = new ModelOptions { Source = asset.Source, Precision = Precision.Exact };
                    using Model model = Shared.Runtime.LoadModel(asset.Path, options);
                    model.AssertIsLlama();
                }
            }
        }

        public static void FilesOnTheDiskNeedNoSource()
        {
            using StreamingAsset plain = StreamingAsset.Open(Data, "tiny-llama");
            using StreamingAsset downloaded = StreamingAsset.Open(Jar("base.apk"), Llama);
            Assert.That(plain.Source is null && downloaded.Source is null);
            Assert.Equal((Llama, Llama), (plain.Path, downloaded.Path));
        }

        public static void ErrorsNameTheCure()
        {
            Assert.Fails(Status.Unsupported, "noCompress", () => StreamingAsset.Open(Jar("compressed.apk"), "npc"));
            Assert.Fails(Status.Io, "StreamingAssets", () => StreamingAsset.Open(Jar("base.apk"), "np"));
            Assert.Fails(Status.Io, "missing.apk", () => StreamingAsset.Open(Jar("missing.apk"), "npc"));
        }

        public static void ASplitFileBringsItsOtherParts() => Assert.Fails(
            Status.Unsupported, "big-00002", () => StreamingAsset.Open(Jar("base.apk"), "big-00001-of-00002.gguf"));

        public static void ADamagedArchiveIsAnError()
        {
            byte[] whole = File.ReadAllBytes(Scratch("wide.obb"));
            foreach (byte[] bytes in new[] { Array.Empty<byte>(), whole.Take(5000).ToArray(), whole.Skip(9).ToArray() })
            {
                File.WriteAllBytes(Scratch("damaged.obb"), bytes);
                Assert.Fails(Status.Io, "damaged", () => StreamingAsset.Open(Jar("damaged.obb"), "npc"));
            }
        }
    }
}
