// Streams a chat, takes a turn back with a snapshot, and compares the embeddings of three sentences.

using System;
using System.IO;
using System.Linq;
using System.Threading.Tasks;
using Inlay;

if (args.Length != 2)
{
    Console.Error.WriteLine("usage: sample CHAT_MODEL EMBEDDING_MODEL");
    return 1;
}
try
{
    using var runtime = new Runtime();
    if (!await ChatAsync(runtime, args[0]))
    {
        Console.Error.WriteLine("The answer changed after the restore.");
        return 1;
    }
    Console.WriteLine("The same answer came again after the restore.");
    await CompareAsync(runtime, args[1]);
    return 0;
}
catch (InlayException error)
{
    Console.Error.WriteLine($"{error.StatusName}: {error.Message}");
    return 1;
}

static async Task<bool> ChatAsync(Runtime runtime, string path)
{
    const string FollowUp = "What should I see there?";
    using Model model = await runtime.LoadModelAsync(path);
    using Session session = model.CreateSession();
    await AskAsync(session, "What is the capital of France?", new() { MaxTokens = 48, Temperature = 0 });

    // Cheap enough for every turn: a snapshot shares the session's memory.
    using Snapshot snapshot = session.TakeSnapshot();

    // A draw depends only on the seed and the position, so the same state gives the same answer.
    var options = new GenerateOptions { MaxTokens = 48, Temperature = 0.8, Seed = 7 };
    string first = await AskAsync(session, FollowUp, options);

    using var saveFile = new MemoryStream();
    await snapshot.WriteToAsync(saveFile);
    saveFile.Position = 0;
    using Snapshot loaded = await runtime.ReadSnapshotAsync(saveFile);
    await session.RestoreAsync(loaded);
    return await AskAsync(session, FollowUp, options) == first;
}

static async Task<string> AskAsync(Session session, string question, GenerateOptions options)
{
    Console.WriteLine($"> {question}");
    using Generation answer = session.Say(question, options);
    await foreach (string piece in answer.StreamTextAsync())
    {
        Console.Write(piece);
    }
    Console.WriteLine();
    return answer.Text;
}

static async Task CompareAsync(Runtime runtime, string path)
{
    string[] sentences =
    {
        "The blacksmith sells swords.",
        "You can buy a blade at the forge.",
        "It will rain tomorrow.",
    };
    using Model model = await runtime.LoadModelAsync(path);

    // The dot product of vectors of length 1 is their cosine similarity.
    Batch<float[]> vectors = await model.EmbedAsync(sentences, new() { Normalize = true });
    for (int a = 0; a < sentences.Length; a++)
    {
        for (int b = a + 1; b < sentences.Length; b++)
        {
            float similarity = vectors[a].Zip(vectors[b], (x, y) => x * y).Sum();
            Console.WriteLine(FormattableString.Invariant($"{similarity,6:F3}  {sentences[a]} | {sentences[b]}"));
        }
    }
}
