/* All ranks write one file together with collective MPI-IO, in small interleaved pieces that line
 * up with no page or chunk. Each then reads back and checks the pieces of another rank:
 *
 *   mpirun -n 4 mpi_io /mnt/spate/result
 *
 * It is plain MPI, and needs nothing of SpateFS but a mount on each host.
 */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { piece_bytes = 10007, pieces_per_rank = 200, share_bytes = piece_bytes * pieces_per_rank };

static void die(const char* what, const char* cause) {
  fprintf(stderr, "mpi_io: %s: %s\n", what, cause);
  MPI_Abort(MPI_COMM_WORLD, 1);
  exit(1);
}

/* Calls on files return their errors, whereas all others abort. */
static void check(int result, const char* what) {
  if (result == MPI_SUCCESS) return;
  char cause[MPI_MAX_ERROR_STRING];
  int length = 0;
  MPI_Error_string(result, cause, &length);
  die(what, cause);
}

/* The file's bytes count from 1 to 251 over and over, so none is that of a hole. */
static unsigned char byte_of_share(int owner, int ranks, int index) {
  const MPI_Offset piece = (MPI_Offset)(index / piece_bytes) * ranks + owner;
  return (unsigned char)((piece * piece_bytes + index % piece_bytes) % 251 + 1);
}

/* Opens the file so that the pieces of `owner` seem to be all of it. */
static MPI_File open_share(const char* path, int mode, int owner, int ranks) {
  MPI_Datatype share;
  MPI_Type_vector(pieces_per_rank, piece_bytes, piece_bytes * ranks, MPI_BYTE, &share);
  MPI_Type_commit(&share);
  MPI_File file;
  check(MPI_File_open(MPI_COMM_WORLD, path, mode, MPI_INFO_NULL, &file), path);
  const MPI_Offset start = (MPI_Offset)owner * piece_bytes;
  check(MPI_File_set_view(file, start, MPI_BYTE, share, "native", MPI_INFO_NULL), "set the view");
  MPI_Type_free(&share);
  return file;
}

static void write_share(const char* path, int owner, int ranks) {
  static unsigned char bytes[share_bytes];
  for (int i = 0; i < share_bytes; ++i) bytes[i] = byte_of_share(owner, ranks, i);
  MPI_File file = open_share(path, MPI_MODE_CREATE | MPI_MODE_WRONLY, owner, ranks);
  check(MPI_File_set_size(file, 0), "truncate");
  MPI_Barrier(MPI_COMM_WORLD); /* A collective call may return before other ranks have made it. */
  check(MPI_File_write_all(file, bytes, share_bytes, MPI_BYTE, MPI_STATUS_IGNORE), "write");
  check(MPI_File_close(&file), "close");
}

static void verify_share(const char* path, int owner, int ranks) {
  static unsigned char bytes[share_bytes];
  MPI_File file = open_share(path, MPI_MODE_RDONLY, owner, ranks);
  MPI_Offset length = 0;
  check(MPI_File_get_size(file, &length), "get the length");
  if (length != (MPI_Offset)share_bytes * ranks) die(path, "the length is wrong");
  check(MPI_File_read_all(file, bytes, share_bytes, MPI_BYTE, MPI_STATUS_IGNORE), "read");
  check(MPI_File_close(&file), "close");
  for (int i = 0; i < share_bytes; ++i) {
    if (bytes[i] != byte_of_share(owner, ranks, i)) die(path, "a byte is wrong");
  }
}

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  if (argc != 2) die("usage", "mpi_io PATH");
  int rank = 0;
  int ranks = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);

  write_share(argv[1], rank, ranks);
  /* An open sees what was written before any close that came before it, on any host. */
  MPI_Barrier(MPI_COMM_WORLD);
  verify_share(argv[1], (rank + ranks / 2) % ranks, ranks);

  MPI_Barrier(MPI_COMM_WORLD);
  if (rank == 0) printf("%d ranks wrote and verified %d bytes each\n", ranks, share_bytes);
  MPI_Finalize();
  return 0;
}
