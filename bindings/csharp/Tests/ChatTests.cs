using System;
using System.IO;
using System.Linq;
using static Inlay.Tests.Fixtures;

namespace Inlay.Tests
{
    internal static class ChatTests
    {
        public static void AChatIsEdited()
        {
            using Session session = Shared.Model.CreateSession(new() { Temperature = 0 });
            session.Say(new Message("system", "Be brief."), new() { Reply = false }).Dispose();
            using Generation answer = session.Say("Hi", new() { Regex = "né🦀 à Paris" });
            answer.Wait();
            Assert.Equal(3, session.MessageCount);

            session.CutReply("né🦀");
            session.SetSystemPrompt("Be kind.");
            var edited = new Transcript(new("system", "Be kind."), new("user", "Hi"), new("assistant", "né🦀"));
            Assert.Equal(edited.Json, session.GetTranscript().Json);
            using Snapshot snapshot = session.TakeSnapshot();

            Assert.Fails(Status.InvalidArgument, "it has 7", () => session.CutReply(answer.Text));
            Assert.Fails(Status.InvalidArgument, "has 3", () => session.Undo(4));
            Assert.Throws<ArgumentOutOfRangeException>(() => session.Undo(-1));
            session.CutReply(answer.Text.Substring(0, 3));
            Assert.Equal("né", Json.Parse(session.GetTranscript().Json).Each("content").Last());
            session.Undo(1);
            session.SetSystemPrompt("");
            Assert.Equal(new Transcript(new Message("user", "Hi")).Json, session.GetTranscript().Json);
            using Snapshot copy = Shared.Runtime.ReadSnapshot(snapshot.ToArray());
            Assert.Equal(edited.Json, copy.GetTranscript().Json);
        }

        public static void AToolCallIsReadWithoutAParser()
        {
            const string Tools = @"[{""name"": ""walk"", ""parameters"": {""type"": ""object"", ""properties"":
                {""to"": {""const"": {""x"": 3}}, ""say"": {""const"": """"}}, ""required"": [""to"", ""say""]}}]";
            string template = File.ReadAllText($"{Data}/templates/bare.jinja");
            using Model model = Shared.Runtime.LoadModel(Llama, new() { ChatTemplate = template });
            using Session session = model.CreateSession(new() { Tools = Tools });
            using Generation answer = session.Say("Go.", new() { ToolChoice = "walk" });
            answer.Wait();

            ToolCall call = answer.GetToolCalls().Single();
            Assert.Equal(("walk", @"{""to"":{""x"":3},""say"":""""}"), (call.Name, call.ArgumentsJson));
            Assert.Equal(("3", ""), (call.GetArgument("/to/x"), call.GetArgument("say")));
            Assert.Equal(null, call.GetArgument("run"));
            answer.Dispose();
            Assert.Throws<ObjectDisposedException>(() => call.GetArgument("to"));
        }
    }
}
