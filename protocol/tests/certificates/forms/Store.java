import java.io.File;
import java.io.FileOutputStream;
import java.io.OutputStream;
import java.security.KeyStore;
import java.security.cert.Certificate;
import javax.crypto.spec.SecretKeySpec;

/**
 * Copies a key into a new store beside other kinds of entry, with passwords that keytool would not
 * allow. The arguments are FROM, its password, TO, its type, its password and its key's password.
 */
final class Store {
  public static void main(String[] arguments) throws Exception {
    char[] oldPassword = arguments[1].toCharArray();
    char[] keyPassword = arguments[5].toCharArray();
    KeyStore from = KeyStore.getInstance(new File(arguments[0]), oldPassword);
    Certificate[] chain = from.getCertificateChain("key");

    KeyStore to = KeyStore.getInstance(arguments[3]);
    to.load(null, null);
    to.setCertificateEntry("trusted \uD83D\uDD25", chain[0]);
    to.setKeyEntry("key", from.getKey("key", oldPassword), keyPassword, chain);
    if (to.getType().equals("PKCS12")) {
      to.setKeyEntry("symmetric", new SecretKeySpec(new byte[16], "AES"), keyPassword, null);
    }
    try (OutputStream file = new FileOutputStream(arguments[2])) {
      to.store(file, arguments[4].toCharArray());
    }
  }
}
