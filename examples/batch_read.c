/* Reads many ranges of a file in one batch, as a data loader reads samples, and writes them to
 * standard output in the order given:
 *
 *   batch_read /datasets/shard-0 1000:300 52417:8192 7:1
 */
#include <ctype.h>
#include <errno.h>
#include <spate/spate.h>
#include <stdio.h>
#include <stdlib.h>

enum { queue_depth = 128 };

/* The system frees what a process holds when it ends, and the cluster needs no goodbye. */
static void die(const char* message) {
  fprintf(stderr, "batch_read: %s\n", message);
  exit(1);
}

static int check(int result) {
  if (result < 0) die(spate_last_error());
  return result;
}

static void usage(void) {
  fputs("usage: batch_read PATH OFFSET:LENGTH...\n", stderr);
  exit(2);
}

/* Reads a number that ends at `stop`, and moves past both. */
static uint64_t take_number(char** text, char stop) {
  if (!isdigit((unsigned char)**text)) usage();
  errno = 0;
  const uint64_t number = strtoull(*text, text, 10);
  if (errno != 0 || *(*text)++ != stop) usage();
  return number;
}

/* Keeps the queue full until every request is done, and cuts each length to what was read. */
static void read_all(spate_queue* queue, spate_request* requests, size_t count) {
  size_t submitted = 0;
  size_t completed = 0;
  while (completed < count) {
    submitted +=
        check(spate_queue_submit(queue, requests + submitted, count - submitted, sizeof *requests));

    /* Waiting for half of them makes the next submission a batch too. */
    spate_completion done[queue_depth];
    const size_t half = (submitted - completed + 1) / 2;
    const int reaped = check(spate_queue_reap(queue, done, half, queue_depth, -1, sizeof *done));
    for (int i = 0; i < reaped; ++i) {
      if (done[i].result < 0) die(done[i].message);
      requests[done[i].tag].length = (size_t)done[i].result;
    }
    completed += reaped;
  }
}

int main(int argc, char** argv) {
  if (argc < 3) usage();
  const size_t count = (size_t)argc - 2;
  spate_request* requests = calloc(count, sizeof *requests);
  if (requests == NULL) die("out of memory");
  for (size_t i = 0; i < count; ++i) {
    char* range = argv[i + 2];
    requests[i].operation = SPATE_READ;
    requests[i].tag = i;
    requests[i].offset = take_number(&range, ':');
    requests[i].length = take_number(&range, '\0');
    requests[i].buffer = malloc(requests[i].length);
    if (requests[i].buffer == NULL && requests[i].length > 0) die("out of memory");
  }

  spate_client* client = NULL;
  spate_file* file = NULL;
  spate_queue* queue = NULL;
  check(spate_connect(NULL, &client));
  check(spate_open(client, argv[1], SPATE_READ, 0, &file));
  check(spate_queue_create(client, queue_depth, &queue));

  for (size_t i = 0; i < count; ++i) requests[i].file = file;
  read_all(queue, requests, count);

  check(spate_queue_destroy(queue));
  check(spate_close(file));
  check(spate_disconnect(client));

  for (size_t i = 0; i < count; ++i) {
    fwrite(requests[i].buffer, 1, requests[i].length, stdout);
    free(requests[i].buffer);
  }
  free(requests);
  if (fflush(stdout) != 0 || ferror(stdout)) die("cannot write to standard output");
  return 0;
}
