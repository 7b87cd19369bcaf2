/* Queued work. It runs only once the host must have it done, and then only what it depends on
 * runs first, the newest of that foremost. So a wait that is missing changes values. */
#include "driver.h"

#define DEPTH 1024 /* a full queue makes the host wait, as a GPU's does */

typedef struct {
    Ticket ticket; /* 0 once it is done */
    Work work;
    Ticket *after; /* the newest first */
    int after_count;
} Entry;

Stream *streams;

static Entry entries[DEPTH];
static Ticket newest, running;

bool is_done(Ticket ticket) { return !ticket || entries[ticket % DEPTH].ticket != ticket; }

static void depend(Entry *entry, Ticket ticket) {
    if (is_done(ticket)) return;
    entry->after = realloc(entry->after, (entry->after_count + 1) * sizeof(Ticket));
    int n = entry->after_count++;
    for (; n > 0 && entry->after[n - 1] < ticket; n--) entry->after[n] = entry->after[n - 1];
    entry->after[n] = ticket;
}

CUresult submit(Stream *stream, Work work, Ticket after) {
    work.device = stream->device;
    if (stream->capture) return capture(stream, work);
    TRY(check_legacy(stream));
    Entry *entry = &entries[(newest + 1) % DEPTH];
    run_until(entry->ticket, true);
    *entry = (Entry){.ticket = ++newest, .work = work};
    depend(entry, after);
    for (const Stream *other = streams; other; other = other->next) {
        bool is_implied = other->device == stream->device &&
                          (stream->is_legacy ? other->is_blocking
                                             : other->is_legacy && stream->is_blocking);
        if (other == stream || is_implied) depend(entry, other->last);
    }
    stream->last = newest;
    return CUDA_SUCCESS;
}

/* One kernel runs at a time. Other work may overtake one that is between its slices. */
static bool run_kernel(const Entry *entry, bool patiently) {
    if (running != entry->ticket) {
        if (!run_until(running, patiently)) return false;
        if (is_broken(entry->work.device)) return true;
        running = entry->ticket;
        start_kernel(&entry->work);
    }
    while (run_slice())
        if (!patiently) return false;
    return true;
}

bool run_until(Ticket ticket, bool patiently) {
    if (is_done(ticket)) return true;
    Entry *entry = &entries[ticket % DEPTH];
    for (int n = 0; n < entry->after_count; n++)
        if (!run_until(entry->after[n], patiently)) return false;
    if (entry->work.action != LAUNCH)
        run_memory_work(&entry->work);
    else if (!run_kernel(entry, patiently))
        return false;
    if (!entry->work.in_graph) free(entry->work.parameters);
    free(entry->after);
    entry->ticket = 0;
    return true;
}

void run_everything(int device) {
    for (Ticket ticket = newest; ticket > 0 && ticket + DEPTH > newest; ticket--)
        if (device < 0 || entries[ticket % DEPTH].work.device == device) run_until(ticket, true);
}
