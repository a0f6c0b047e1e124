using System;
using System.IO;

namespace Inlay.Unity
{
    /// <summary>
    /// A model or an adapter in StreamingAssets, as inlay loads it: give <see cref="Path"/> to the call, and
    /// <see cref="Source"/> to its options. On Android it is read in place, inside the APK or the OBB.
    /// </summary>
    public sealed class StreamingAsset : IDisposable
    {
        private const string JarScheme = "jar:file://", JarSeparator = "!/";

        /// <summary>How the name of each part of a split GGUF file ends: 00001-of-00003.gguf.</summary>
        private const int PartDigits = 5, PartSuffixLength = 14;

        private StreamingAsset(string path, Source? source)
        {
            Path = path;
            Source = source;
        }

        /// <summary>The path on the disk, or in <see cref="Source"/> if there is one.</summary>
        public string Path { get; }

        /// <summary>The files inside the archive, or null if they are on the disk.</summary>
        public Source? Source { get; }

        /// <summary>Finds a folder or a GGUF file.</summary>
        /// <param name="root"><c>Application.streamingAssetsPath</c>.</param>
        /// <param name="path">A path within it. An absolute one, such as a download's, is taken as it is.</param>
        public static StreamingAsset Open(string root, string path)
        {
            int separator = root.LastIndexOf(JarSeparator, StringComparison.Ordinal);
            bool isInArchive = root.StartsWith(JarScheme, StringComparison.Ordinal) && separator >= 0;
            if (!isInArchive || System.IO.Path.IsPathRooted(path))
            {
                return new StreamingAsset(System.IO.Path.Combine(root, path), null);
            }
            string archive = root.Substring(JarScheme.Length, separator - JarScheme.Length);
            string folder = root.Substring(separator + JarSeparator.Length).TrimEnd('/');
            string name = $"{folder}/{path.Replace('\\', '/')}".Trim('/');
            var asset = new StreamingAsset(name, new Source());
            try
            {
                AddEntries(asset.Source!, archive, name);
                return asset;
            }
            catch (Exception error)
            {
                asset.Dispose();
                if (error is IOException or InvalidDataException or UnauthorizedAccessException)
                {
                    throw new InlayException(Status.Io, $"{archive} can't be read: {error.Message}", error);
                }
                throw;
            }
        }

        /// <summary>Releases the source. A load that has begun goes on.</summary>
        public void Dispose() => Source?.Dispose();

        private static void AddEntries(Source source, string archive, string path)
        {
            using FileStream file = File.OpenRead(archive);
            var directory = new ZipDirectory(file);
            bool isFound = false;
            foreach (ZipDirectory.Entry entry in directory.ReadEntries())
            {
                if (entry.Name.EndsWith("/", StringComparison.Ordinal) || !Belongs(entry.Name, path))
                {
                    continue;
                }
                if (!entry.IsStored)
                {
                    throw new InlayException(
                        Status.Unsupported,
                        $"{entry.Name} is compressed in {archive}, so it can't be read in place: add its extension to "
                            + "`noCompress` in the Gradle templates, mainTemplate.gradle and launcherTemplate.gradle");
                }
                source.AddRange(entry.Name, archive, directory.FindData(entry), entry.Size);
                isFound = true;
            }
            if (!isFound)
            {
                throw new InlayException(Status.Io, $"{archive} has no {path}: put it in Assets/StreamingAssets");
            }
        }

        private static bool Belongs(string name, string path) =>
            name.StartsWith(path + "/", StringComparison.Ordinal) || WithoutPart(name) == WithoutPart(path);

        private static string WithoutPart(string name)
        {
            int suffix = name.Length - PartSuffixLength;
            bool isPart = suffix >= PartDigits && string.CompareOrdinal(name, suffix, "-of-", 0, 4) == 0;
            return isPart ? name.Remove(suffix - PartDigits, PartDigits) : name;
        }
    }
}
