#include "view.h"

/* SDL's own little font, which has Latin-1. */
#include <SDL_test_font.h>

enum { MARGIN = 30, COLUMN = 300, BUBBLE_WIDTH = 288, BUBBLE_TOP = 70, BUBBLE_HEIGHT = 170, GROUND = 340 };
enum { GRAPH_BOTTOM = 515, PIXELS_PER_MS = 6, GRAPH_MS = 22, BAR_WIDTH = 3, LINE_HEIGHT = 14 };

static const char KEYS[] = "Space: ask   E: event   S: save   L: load";

static const SDL_Color SKY = {27, 36, 56, 255}, GRASS = {52, 84, 62, 255}, PANEL = {16, 20, 30, 255};
static const SDL_Color PAPER = {240, 234, 216, 255}, INK = {30, 30, 36, 255}, GREY = {140, 150, 170, 255};
static const SDL_Color SKIN = {224, 178, 140, 255}, TEAL = {72, 190, 170, 255}, GOLD = {240, 190, 80, 255};
static const SDL_Color COATS[VILLAGERS] = {{176, 74, 62, 255}, {226, 214, 190, 255}, {96, 132, 190, 255}};

static void fill(SDL_Renderer *renderer, SDL_Color colour, int x, int y, int width, int height) {
    SDL_SetRenderDrawColor(renderer, colour.r, colour.g, colour.b, colour.a);
    SDL_RenderFillRect(renderer, &(SDL_Rect){x, y, width, height});
}

static void write_line(SDL_Renderer *renderer, SDL_Color colour, int x, int y, const char *text) {
    SDL_SetRenderDrawColor(renderer, colour.r, colour.g, colour.b, colour.a);
    SDLTest_DrawString(renderer, x, y, text);
}

/* The bytes of the first line, which ends at a space if it can. */
static size_t line_length(const char *text, size_t columns) {
    size_t length = 0, last_space = 0;
    for (; text[length] != '\0' && text[length] != '\n'; length++) {
        last_space = text[length] == ' ' ? length : last_space;
        if (length == columns) {
            return last_space > 0 ? last_space : length;
        }
    }
    return length;
}

static void write_wrapped(SDL_Renderer *renderer, SDL_Rect box, const char *text) {
    for (int y = box.y; *text != '\0' && y + LINE_HEIGHT <= box.y + box.h; y += LINE_HEIGHT) {
        char line[SPEECH_BYTES];
        size_t length = line_length(text, (size_t)box.w / FONT_CHARACTER_SIZE);
        SDL_strlcpy(line, text, length + 1);
        write_line(renderer, INK, box.x, y, line);
        text += length + (text[length] == ' ' || text[length] == '\n');
    }
}

static void draw_villager(SDL_Renderer *renderer, const Village *village, int index, long frame) {
    int left = MARGIN + index * (COLUMN + 6), middle = left + BUBBLE_WIDTH / 2;
    bool is_talking = village->villagers[index].activity == SPEAKING ||
                      village->scene.speech[index][village->scene.shown[index]] != '\0';
    int bounce = is_talking ? (int)((frame / 8 + index) % 2) * 2 : 0;
    const char *question = village_question(village, index);

    fill(renderer, COATS[index], middle - 20, GROUND - 48, 40, 48);
    fill(renderer, SKIN, middle - 14, GROUND - 76 - bounce, 28, 28 + bounce);
    fill(renderer, INK, middle - 8, GROUND - 67 - bounce, 4, 4);
    fill(renderer, INK, middle + 4, GROUND - 67 - bounce, 4, 4);
    fill(renderer, INK, middle - 4, GROUND - 57 - bounce, 8, 2 + bounce);
    write_line(renderer, PAPER, middle + 30, GROUND - 14, VILLAGER_NAMES[index]);
    if (question != NULL) {
        SDL_Rect text = {left + 12, BUBBLE_TOP + 12, BUBBLE_WIDTH - 24, BUBBLE_HEIGHT - 18};
        char shown[SPEECH_BYTES];
        SDL_strlcpy(shown, village->scene.speech[index], village->scene.shown[index] + 1);
        write_line(renderer, GOLD, left, BUBBLE_TOP - 16, question);
        fill(renderer, PAPER, left, BUBBLE_TOP, BUBBLE_WIDTH, BUBBLE_HEIGHT);
        for (int row = 0; row < 6; row++) {
            fill(renderer, PAPER, middle - 12 + 2 * row, BUBBLE_TOP + BUBBLE_HEIGHT + 2 * row, 24 - 4 * row, 2);
        }
        write_wrapped(renderer, text, shown);
    }
}

static int height_of(double ms) {
    return (int)(SDL_min(ms, GRAPH_MS) * PIXELS_PER_MS);
}

static void draw_limit(SDL_Renderer *renderer, double ms, const char *name) {
    char label[64];
    SDL_snprintf(label, sizeof label, "%s, %.1f ms", name, ms);
    fill(renderer, PAPER, MARGIN, GRAPH_BOTTOM - height_of(ms), GRAPH_FRAMES * BAR_WIDTH, 1);
    write_line(renderer, PAPER, VIEW_WIDTH - MARGIN - (int)SDL_strlen(label) * FONT_CHARACTER_SIZE,
               GRAPH_BOTTOM - height_of(ms) - 11, label);
}

static void draw_graph(SDL_Renderer *renderer, const Graph *graph) {
    long first = SDL_max(graph->count - GRAPH_FRAMES, 0);
    int events = 0;
    for (long index = first; index < graph->count; index++) {
        const Frame *frame = &graph->frames[index % GRAPH_FRAMES];
        int x = MARGIN + (int)(index - first) * BAR_WIDTH;
        int inlay = height_of(frame->inlay_ms), whole = height_of(frame->inlay_ms + frame->drawing_ms);
        fill(renderer, GREY, x, GRAPH_BOTTOM - whole, BAR_WIDTH - 1, whole - inlay);
        fill(renderer, TEAL, x, GRAPH_BOTTOM - inlay, BAR_WIDTH - 1, inlay);
        if (frame->event != NULL) {
            int height = height_of(GRAPH_MS) - events++ % 2 * 12;
            fill(renderer, GOLD, x + BAR_WIDTH - 1, GRAPH_BOTTOM - height, 1, height);
            write_line(renderer, GOLD, x + 8, GRAPH_BOTTOM - height, frame->event);
        }
    }
    draw_limit(renderer, graph->budget_ms, "budget");
    draw_limit(renderer, FRAME_MS, "frame");
    write_line(renderer, TEAL, MARGIN, GRAPH_BOTTOM + 8, "inlay");
    write_line(renderer, GREY, MARGIN + 64, GRAPH_BOTTOM + 8, "drawing");
}

void view_draw(SDL_Renderer *renderer, const Village *village, const Graph *graph) {
    fill(renderer, SKY, 0, 0, VIEW_WIDTH, GROUND);
    fill(renderer, GRASS, 0, GROUND, VIEW_WIDTH, 24);
    fill(renderer, PANEL, 0, GROUND + 24, VIEW_WIDTH, VIEW_HEIGHT);
    write_line(renderer, PAPER, MARGIN, 20, village->notice);
    write_line(renderer, GREY, VIEW_WIDTH - MARGIN - (int)sizeof KEYS * FONT_CHARACTER_SIZE, 20, KEYS);
    for (int i = 0; i < VILLAGERS; i++) {
        draw_villager(renderer, village, i, graph->count);
    }
    draw_graph(renderer, graph);
}

bool view_save_bitmap(SDL_Renderer *renderer, const char *path) {
    SDL_Surface *image = SDL_CreateRGBSurfaceWithFormat(0, VIEW_WIDTH, VIEW_HEIGHT, 24, SDL_PIXELFORMAT_BGR24);
    bool is_saved = image != NULL &&
                    SDL_RenderReadPixels(renderer, NULL, SDL_PIXELFORMAT_BGR24, image->pixels, image->pitch) == 0 &&
                    SDL_SaveBMP(image, path) == 0;
    SDL_FreeSurface(image);
    return is_saved;
}
