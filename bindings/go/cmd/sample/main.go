// Sample streams a chat, takes a turn back with a snapshot, and compares three sentences.
//
// Usage: sample CHAT_MODEL EMBEDDING_MODEL
package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"

	"inlay"
)

func main() {
	if len(os.Args) != 3 {
		fmt.Fprintln(os.Stderr, "usage: sample CHAT_MODEL EMBEDDING_MODEL")
		os.Exit(1)
	}
	if err := run(os.Args[1], os.Args[2]); err != nil {
		if failure := (*inlay.Error)(nil); errors.As(err, &failure) {
			fmt.Fprintf(os.Stderr, "%v: %s\n", failure.Status, failure.Message)
		} else {
			fmt.Fprintln(os.Stderr, err)
		}
		os.Exit(1)
	}
}

func run(chatModel, embeddingModel string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	rt, err := inlay.NewRuntime()
	if err != nil {
		return err
	}
	// This closes the models, the session and the snapshots too.
	defer rt.Close()
	if err := chat(ctx, rt, chatModel); err != nil {
		return err
	}
	return compare(ctx, rt, embeddingModel)
}

func chat(ctx context.Context, rt *inlay.Runtime, path string) error {
	model, err := rt.LoadModel(ctx, path)
	if err != nil {
		return err
	}
	session, err := model.NewSession()
	if err != nil {
		return err
	}
	if _, err := ask(ctx, session, "What is the capital of France?", inlay.WithTemperature(0)); err != nil {
		return err
	}

	// Cheap enough for every turn: a snapshot shares the session's memory.
	snapshot, err := session.Snapshot()
	if err != nil {
		return err
	}
	// A draw depends only on the seed and the position, so the same state gives the same answer.
	followUp := func() (*inlay.Reply, error) {
		return ask(ctx, session, "What should I see there?", inlay.WithTemperature(0.8), inlay.WithSeed(7))
	}
	first, err := followUp()
	if err != nil {
		return err
	}
	if err := restoreThroughBytes(ctx, rt, session, snapshot); err != nil {
		return err
	}
	second, err := followUp()
	if err != nil {
		return err
	}
	if !slices.Equal(first.Tokens, second.Tokens) {
		return errors.New("the answer changed after the restore")
	}
	fmt.Println("The same answer came again after the restore.")
	return nil
}

// ask adds a turn to the chat, and prints the answer as it comes.
func ask(ctx context.Context, s *inlay.Session, question string, more ...inlay.GenerateOption) (*inlay.Reply, error) {
	fmt.Println(">", question)
	answer, err := s.StartSay(ctx, "user", question, append(more, inlay.WithMaxTokens(48))...)
	if err != nil {
		return nil, err
	}
	defer answer.Close()
	for text, err := range answer.Text() {
		if err != nil {
			return nil, err
		}
		fmt.Print(text)
	}
	fmt.Println()
	return answer.Wait()
}

func restoreThroughBytes(ctx context.Context, rt *inlay.Runtime, s *inlay.Session, snapshot *inlay.Snapshot) error {
	var save bytes.Buffer
	if _, err := snapshot.WriteTo(&save); err != nil {
		return err
	}
	loaded, err := rt.ReadSnapshot(ctx, &save)
	if err != nil {
		return err
	}
	return s.Restore(ctx, loaded)
}

func compare(ctx context.Context, rt *inlay.Runtime, path string) error {
	sentences := []string{"The blacksmith sells swords.", "You can buy a blade at the forge.", "It will rain tomorrow."}
	model, err := rt.LoadModel(ctx, path)
	if err != nil {
		return err
	}
	// The dot product of vectors of length 1 is their cosine similarity.
	embeddings, err := model.Embed(ctx, sentences, inlay.WithNormalize(true))
	if err != nil {
		return err
	}
	for a := range sentences {
		for b := a + 1; b < len(sentences); b++ {
			var similarity float32
			for i, value := range embeddings.Vectors[a] {
				similarity += value * embeddings.Vectors[b][i]
			}
			fmt.Printf("%6.3f  %s | %s\n", similarity, sentences[a], sentences[b])
		}
	}
	return nil
}
