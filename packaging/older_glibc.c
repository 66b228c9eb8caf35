/* Of all that a bundle carries, only Expat needs glibc 2.36, and only for this. With it, a bundle
 * from Debian 12 runs on Ubuntu 22.04, on which many PyTorch images are built. */
#include <stdlib.h>
#include <unistd.h>

/* Expat asks for one word. */
void arc4random_buf(void *buffer, size_t size) {
  if (getentropy(buffer, size) != 0) abort();
}
