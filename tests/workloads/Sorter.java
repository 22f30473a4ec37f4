import java.util.Arrays;
import java.util.Random;

/** Sorts for ever, and prints a line once its methods have been compiled. */
public final class Sorter {
    private static final int WARM_ROUNDS = 20_000;

    private Sorter() {}

    private static int sort(int[] numbers) {
        Arrays.sort(numbers);
        return numbers[0];
    }

    private static int round(int[] numbers) {
        return sort(numbers.clone()) + 1;
    }

    public static void main(String[] arguments) {
        int[] numbers = new Random(1).ints(400).toArray();
        for (long rounds = 0; round(numbers) != 0; rounds++) {
            if (rounds == WARM_ROUNDS) {
                System.out.println("ready");
            }
        }
    }
}
